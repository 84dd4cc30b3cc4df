package rendezvous

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

const srun = "SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NODELIST=n[1-2] SLURM_JOB_ID=7 SLURM_STEP_ID=0 "

func TestLauncherIsRecognized(t *testing.T) {
	const shell = "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=9 "
	for vars, want := range map[string]string{
		// A batch script and a shell are not ranks, whatever channel Slurm gives them.
		"SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=7": "false  0/1",
		shell:                                    "false  0/1",
		shell + "PMIX_RANK=0":                    "false  0/1",
		shell + "PMI_FD=x PMI_RANK=0 PMI_SIZE=1": "false  0/1",
		shell + "PMI_FD=x PMI_RANK=0 PMI_SIZE=2": "PMI_FD=x is not a socket",

		srun:                                     "first run:\nexport SLUICE_TOKEN=$(",
		srun + "SLUICE_TOKEN=t":                  "true srun 1/4",
		srun + "SLUICE_TOKEN=t SLURM_PTY_PORT=9": "true srun 1/4",
		srun + "SLUICE_TOKEN=t SLURM_STEP_NODELIST=": "set SLUICE_ROOT",
		srun + "SLUICE_TOKEN=t SLUICE_ROOT=n1":       "host and a free port",
		"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1":      "true srun 0/1",

		srun + "SLUICE_RANK=0 SLUICE_SIZE=2 SLUICE_TOKEN=t SLUICE_LAUNCHER=@sluice-x": "true sluice run 0/2",
		"SLUICE_RANK=1 SLUICE_SIZE=2 SLUICE_TOKEN=t SLUICE_ROOT=[fd00::1]:7070":       "true SLUICE_ROOT 1/2",
		"SLUICE_RANK=1 SLUICE_SIZE=2 SLUICE_TOKEN=t SLUICE_ROOT=node1:0":              "host and a free port",
		"SLUICE_RANK=1 SLUICE_SIZE=2 SLUICE_ROOT=node1:7070":                          "make one with `export SLUICE_TOKEN=",
		"SLUICE_RANK=0 SLUICE_SIZE=1":                                                 "true SLUICE_ROOT 0/1",

		"PMI_FD=3 PMI_RANK=2 PMI_SIZE=2": `PMI_RANK is "2"`,
		"PMI_RANK=0 PMI_SIZE=2":          "neither PMI_FD nor PMIX_RANK",
	} {
		getenv := getenvOf(strings.Fields(vars)...)
		job, err := Detect(t.Context(), getenv)
		if got := fmt.Sprintf("%v %s %d/%d %v", Launched(getenv), job.Origin, job.Rank, job.Size, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", vars, got, want)
		}
	}
}

func TestStepsThatShareATokenAreDifferentJobs(t *testing.T) {
	secret := func(step string) []byte {
		return testenv.Must(Detect(t.Context(), getenvOf(strings.Fields(srun+"SLUICE_TOKEN=t SLURM_STEP_ID="+step)...))).Secret
	}
	if bytes.Equal(secret("0"), secret("1")) {
		t.Error("two steps have one secret")
	}
}

func TestFirstHost(t *testing.T) {
	for list, want := range map[string]string{
		"": "", "a": "a", "a,b": "a", "n[07-09,12],m1": "n07", "n[3,5]": "n3", "r[2-3]n[1,4]-ib,x[1-2]": "r2n1-ib", "big,n[1-2]": "big",
	} {
		if got := firstHost(list); got != want {
			t.Errorf("firstHost(%q) = %q, want %q", list, got, want)
		}
	}
}

// FuzzFrame passes every frame that readFrame accepts to every decoder.
func FuzzFrame(f *testing.F) {
	const size = 3
	f.Add(appendFrame(nil, kindJoin, encodeJoin([]byte("addresses"), true)))
	f.Add(appendFrame(nil, kindVerdict, encodeVerdict([]int{0, 2}, true, size)))
	f.Add(appendFrame(nil, kindExit, encodeExit(2, "exited")))
	f.Add([]byte{byte(kindAddrs), 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		k, body, err := readFrame(bytes.NewReader(data))
		if err != nil {
			return
		}
		if len(body) > int(k.maxBytes()) || !bytes.HasPrefix(data, appendFrame(nil, k, body)) {
			t.Errorf("read a frame of kind %d and %d B that was not sent", k, len(body))
		}
		addrs, _, _ := decodeJoin(body)
		ranks, _, _ := decodeVerdict(body, size)
		ended, _, _ := decodeExit(body, size)
		for _, rank := range append(ranks, ended) {
			if rank < 0 || rank >= size || len(addrs) > maxAddrsBytes {
				t.Errorf("decoded rank %d, and addresses of %d B", rank, len(addrs))
			}
		}
	})
}
