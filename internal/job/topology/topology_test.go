package topology

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/testenv"
)

// server is a host of two sockets, with a slow interface for management and three fast ones.
func server(t *testing.T) Host {
	t.Helper()
	sysfs := t.TempDir()
	plug := func(link, path string, numa int) {
		dir := filepath.Join(sysfs, "devices", path)
		testenv.Check(t, os.MkdirAll(dir, 0o700))
		testenv.Check(t, os.WriteFile(filepath.Join(dir, "numa_node"), fmt.Appendln(nil, numa), 0o600))
		testenv.Check(t, os.MkdirAll(filepath.Dir(filepath.Join(sysfs, link)), 0o700))
		testenv.Check(t, os.Symlink(dir, filepath.Join(sysfs, link)))
	}
	nic := func(name string, mbps int, path string, numa int) {
		plug("class/net/"+name+"/device", path, numa)
		testenv.Check(t, os.WriteFile(filepath.Join(sysfs, "class/net", name, "speed"), fmt.Appendln(nil, mbps), 0o600))
	}
	nic("eno1", 1000, "pci0000:00/root0/eno1", 0)
	nic("ib0", 200000, "pci0000:10/root1/switch/down0/ib0", 0)
	nic("ib1", 200000, "pci0000:10/root1/switch/down1/ib1", 0)
	nic("ib2", 200000, "pci0000:80/root2/ib2", 1)
	plug("bus/pci/devices/beside-eno1", "pci0000:00/root3/gpu", 0)
	plug("bus/pci/devices/on-switch", "pci0000:10/root1/switch/down2/gpu", 0)
	plug("bus/pci/devices/beside-ib2", "pci0000:80/root4/gpu", 1)
	plug("bus/pci/devices/socket1", "pci0000:90/root5/gpu", 1)
	return hostOf(sysfs, "lo 127.0.0.1", "lo ::1", "eno1 192.168.0.5", "docker0 172.17.0.1", "br-0123456789ab 172.18.0.1",
		"ib0 fd00::5", "ib0 10.0.0.5", "ib1 10.1.0.5", "ib2 10.2.0.5")
}

func hostOf(sysfs string, lines ...string) Host {
	var addresses []Address
	for _, line := range lines {
		name, ip, _ := strings.Cut(line, " ")
		addresses = append(addresses, Address{Interface: name, IP: netip.MustParseAddr(ip)})
	}
	return newHost(sysfs, addresses)
}

func TestChoose(t *testing.T) {
	h := server(t)
	for patterns, want := range map[string]string{
		"":                  "[10.0.0.5 10.1.0.5 10.2.0.5 fd00::5 192.168.0.5]",
		"eno1 ib1":          "[192.168.0.5 10.1.0.5]",
		"ib* ^ib1 ^::/0":    "[10.0.0.5 10.2.0.5]",
		"fd00::/8 ib0":      "[fd00::5 10.0.0.5]",
		"10.2.0.5 nothing":  "[10.2.0.5]",
		"docker0":           "[172.17.0.1]",
		"^ib*":              "[192.168.0.5]",
		"^ib* ^eno1":        "[172.17.0.1 172.18.0.1]",
		"^ib* ^eno1 ^[bd]*": "[127.0.0.1 ::1]",
		"eth0":              "this host has ib0 10.0.0.5, ib1 10.1.0.5",
		"^*":                "no interface that is up matches",
		"10.0.0.0/33":       `"10.0.0.0/33" is neither a name`,
		"ib[":               `"ib[" is neither a name`,
		"^":                 `"" is neither a name`,
	} {
		chosen, err := h.Choose(strings.Fields(patterns))
		if got := fmt.Sprint(strings.Split(JoinIPs(chosen), ","), err); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", patterns, got, want)
		}
	}
}

func TestPair(t *testing.T) {
	h := server(t)
	gpus := []string{"on-switch", "on-switch", "beside-eno1", "beside-ib2", "socket1", "absent"}
	for patterns, want := range map[string]string{
		"":      "ib0 0, ib1 0, ib0 2, ib2 1, ib2 2, ib0 3, ",
		"ib2":   "ib2 4, ib2 4, ib2 4, ib2 1, ib2 2, ib2 3, ",
		"e* i*": "ib0 0, ib1 0, eno1 1, ib2 1, ib2 2, eno1 3, ",
	} {
		chosen, err := h.Choose(strings.Fields(patterns))
		testenv.Check(t, err)
		got := ""
		for _, p := range h.Pair(gpus, chosen) {
			got += fmt.Sprintf("%s %d, ", p.Interface, p.Distance)
		}
		if got != want {
			t.Errorf("%q: got %s want %s", patterns, got, want)
		}
	}
}

func TestReadHostFindsLoopback(t *testing.T) {
	h, err := ReadHost()
	testenv.Check(t, err)
	if chosen, err := h.Choose([]string{"127.0.0.1"}); err != nil || chosen[0].String() != Loopback.String() {
		t.Errorf("chose %v, %v", chosen, err)
	}
}

func TestVirtualInterfaceHasASpeedOnlyOverARealOne(t *testing.T) {
	sysfs := server(t).sysfs
	for _, c := range []struct {
		name, lower    string
		reported, want int
	}{{"bond0", "ib0", 400000, 400000}, {"bond0.7", "bond0", 400000, 400000}, {"veth0", "", 10000, 0}, {"br0", "veth0", 10000, 0}} {
		dir := filepath.Join(sysfs, "class/net", c.name)
		testenv.Check(t, os.Mkdir(dir, 0o700))
		testenv.Check(t, os.WriteFile(filepath.Join(dir, "speed"), fmt.Appendln(nil, c.reported), 0o600))
		if c.lower != "" {
			testenv.Check(t, os.Symlink("../"+c.lower, filepath.Join(dir, "lower_"+c.lower)))
		}
		if got := hostOf(sysfs, c.name+" 10.0.0.1").addresses[0].Mbps; got != c.want {
			t.Errorf("%s has the speed %d, want %d", c.name, got, c.want)
		}
	}
}
