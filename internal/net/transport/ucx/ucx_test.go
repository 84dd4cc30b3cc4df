package ucx

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestOnlyUsablePortsCount(t *testing.T) {
	class, devices := t.TempDir(), t.TempDir()
	for port, state := range map[string]string{
		"mlx5_0/ports/1": "4: ACTIVE\n", "mlx5_0/ports/2": "1: DOWN\n", "mlx5_1/ports/1": "5: ACTIVE_DEFER\n", "rxe0/ports/1": "4: ACTIVE\n",
	} {
		testenv.Check(t, os.MkdirAll(filepath.Join(class, port), 0o700))
		testenv.Check(t, os.WriteFile(filepath.Join(class, port, "state"), []byte(state), 0o600))
	}
	if ports := activePorts(class, devices); ports != nil {
		t.Errorf("with no device file, the ports are %q", ports)
	}
	testenv.Check(t, os.WriteFile(filepath.Join(devices, "uverbs0"), nil, 0o600))
	if ports := activePorts(class, devices); !slices.Equal(ports, []string{"mlx5_0:1", "rxe0:1"}) {
		t.Errorf("the ports are %q", ports)
	}
}
