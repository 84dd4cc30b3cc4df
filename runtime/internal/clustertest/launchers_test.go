//go:build !race

package clustertest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

// inSubtest returns a copy of the host that reports failures to a subtest.
func (h *host) inSubtest(t *testing.T) *host { return &host{t: t, namespacePID: h.namespacePID} }

// fails is like exits, but accepts any status except 0, since launchers differ in which they return.
func (p *process) fails() string {
	p.t.Helper()
	if p.status() == 0 {
		p.t.Fatalf("%q succeeded:\n%.6000s", p.cmd.Args, p)
	}
	return p.String()
}

// testLauncher runs what must work under every launcher. launch starts four ranks.
func testLauncher(t *testing.T, h *host, launch, paths string) {
	t.Run("demo", func(t *testing.T) {
		t.Parallel()
		wantDemo(t, h.inSubtest(t).run(launch+sluice(t)+"demo"), 4, paths)
	})
	t.Run("obcount", func(t *testing.T) {
		t.Parallel()
		output := h.inSubtest(t).start(launch + sluice(t) + "demo -ll:networks tcp -gex:reclaim 0 -gex:obcount 1").fails()
		wantMatch(t, output, `^sluice watchdog: cause=obcount culprit=[0-3,]+$(?s:.*)^rerun with: -gex:obcount 3$`)
	})
	t.Run("children", func(t *testing.T) {
		t.Parallel()
		wantChildrenRefused(t, h.inSubtest(t).run(launch+underWrapper+program(t, "parent")), 4)
	})
	t.Run("stopped rank", func(t *testing.T) {
		t.Parallel()
		output := h.inSubtest(t).start(launch + program(t, "stopper") + "-wd:timeout 2").fails()
		wantMatch(t, output, `^sluice watchdog: cause=peer-stalled culprit=3$`)
	})
}

func TestMPICH(t *testing.T) {
	t.Parallel()
	needs(t, "mpiexec.hydra")
	a, _ := newNetwork(t)
	const launch = "mpiexec.hydra -launcher fork -n 4 "
	testLauncher(t, a, launch, `62361 mapped`)
	wantMatches(t, a.run(launch+sluice(t)+"bench alltoall -size 8 -time 10ms -json"), 1, `"ranks":4`)
}

func TestOpenMPI(t *testing.T) {
	t.Parallel()
	needs(t, "mpirun.openmpi")
	a, _ := newNetwork(t)
	const launch = "mpirun.openmpi --allow-run-as-root --oversubscribe -n 4 "
	testLauncher(t, a, launch, `62361 mapped`)
	output := a.start(launch+sluice(t)+"doctor -size 4k -time 1ms", "LD_LIBRARY_PATH="+filepath.Dir(gputest.Library(t))).exits(0)
	wantMatch(t, output, `^node +0, on node1 \(ranks 0-3\)\nlauncher +PMIx$(?s:.*)^interfaces +eth0 10.7.0.1\n +gpu0 prefers eth0: distance unknown$`)
	// A token is appended to the secret that the launcher distributes, so all ranks need the same one.
	oneDiffers := `sh -c '[ $PMIX_RANK = 2 ] && export SLUICE_TOKEN=other; exec ` + program(t, "allreduce") + `' `
	wantMatch(t, a.start(launch+oneDiffers).fails(), `its SLUICE_TOKEN differs from rank 2's`)
}

const slurmConfig = `ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket=/mnt/munge.socket
StateSaveLocation=/mnt/state
SlurmdSpoolDir=/mnt
TmpFS=/mnt
SlurmctldPidFile=/mnt/slurmctld.pid
SlurmdPidFile=/mnt/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=n[1-2] NodeHostname=node[1-2] CPUs=2 Gres=gpu:2 State=IDLE
PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE
`

// newSlurm starts a cluster of two nodes. It returns the first node, and a prefix for the commands that use the
// cluster.
func newSlurm(t *testing.T) (_ *host, prefix string) {
	needs(t, "munged", "slurmctld", "slurmd", "srun", "salloc", "sbatch", "scontrol", "scancel")
	a, b := newNetwork(t)
	dir := t.TempDir()
	for name, text := range map[string]string{
		"slurm.conf": slurmConfig, "munge.key": fmt.Sprintf("%64s", dir),
		// With no plug-in for version 2, the daemons leave control groups alone.
		"cgroup.conf": "CgroupPlugin=cgroup/v1\n",
		// Slurm wants a device for each GPU, and only counts them.
		"gres.conf": "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n",
	} {
		testenv.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	prefix = "export SLURM_CONF=" + dir + "/slurm.conf; "
	for _, h := range []*host{a, b} {
		h.start("munged --foreground --force --key-file " + dir + "/munge.key --socket /mnt/munge.socket " +
			"--pid-file /mnt/munged.pid --seed-file /mnt/munged.seed").await("work thread")
	}
	a.start(prefix + "slurmctld -D").await("Running as primary controller")
	for _, node := range []*process{a.start(prefix + "slurmd -D -N n1"), b.start(prefix + "slurmd -D -N n2")} {
		node.await("slurmd started on")
	}
	// The nodes count as idle before they have registered their GPUs with the controller.
	a.run(prefix + "until [ $(scontrol show node | grep -c 'SlurmdStartTime=[0-9]') = 2 ]; do sleep 0.05; done")
	return a, prefix
}

func TestSlurm(t *testing.T) {
	t.Parallel()
	const srun, paths = "srun --jobid=1 --overlap --ntasks=4 ", `\d+ mapped, \d+ tcp`
	a, slurm := newSlurm(t)
	// Steps of one job run concurrently, and do not wait for the scheduler.
	a.run(slurm + "salloc --no-shell --nodes=2 --ntasks=4 --gpus=4")
	for _, mpi := range []string{"pmi2", "pmix"} {
		t.Run(mpi, func(t *testing.T) {
			t.Parallel()
			testLauncher(t, a, slurm+srun+"--mpi="+mpi+" ", paths)
		})
	}
	t.Run("plain", func(t *testing.T) {
		t.Parallel()
		const line = "export SLUICE_TOKEN=$(head -c 24 /dev/urandom | base64)"
		wantMatch(t, a.inSubtest(t).start(slurm+srun+sluice(t)+"demo").fails(), "^"+regexp.QuoteMeta(line)+"$")
		testLauncher(t, a, slurm+line+"; "+srun, paths)
	})
	t.Run("the manual's script", func(t *testing.T) {
		t.Parallel()
		manual, err := os.ReadFile("../../../docs/clusters.md")
		testenv.Check(t, err)
		dir := t.TempDir()
		testenv.Check(t, os.WriteFile(dir+"/job.sh", regexp.MustCompile("#!/bin/bash\n#SBATCH[^`]*").Find(manual), 0o600))
		testenv.Check(t, os.Symlink(strings.TrimSpace(sluice(t)), dir+"/sluice"))
		// The script needs its own cluster, since it asks for the GPUs. sbatch --wait would poll slowly.
		a, slurm := newSlurm(t)
		a.run(slurm + "cd " + dir + " && mkfifo out && PATH=$PWD:$PATH sbatch --output=out job.sh")
		wantDemo(t, a.run("cat "+dir+"/out"), 4, paths)
	})
	t.Run("a GPU for each task", func(t *testing.T) {
		t.Parallel()
		// The stand-in shows as many GPUs as Slurm has left visible.
		showOwn := `sh -c 'export ` + gputest.GPUsEnv + `=$(echo $CUDA_VISIBLE_DEVICES | tr , " " | wc -w); exec "$@"' sh `
		output := a.inSubtest(t).start(slurm+srun+"--mpi=pmi2 --gpus-per-task=1 "+showOwn+sluice(t)+"demo",
			"LD_LIBRARY_PATH="+filepath.Dir(gputest.Library(t))).exits(0)
		wantDemo(t, output, 4, `.*staged-tcp.*`)
		wantMatch(t, output, `^memory  gpu$`)
	})
}
