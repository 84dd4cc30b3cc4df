package prometheus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/testing/oteltest"
	"github.com/sluice/sluice/runtime"
	"github.com/sluice/sluice/runtime/runtimetest"
)

// No other test uses this loopback address, so the port after a free one is free.
const host = "127.0.94.64"

// takePort listens on a free port, and sets the variables that make rank 0 serve its metrics on that port.
func takePort(t *testing.T) (listener net.Listener, port int) {
	listener, err := net.Listen("tcp", host+":0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	port = listener.Addr().(*net.TCPAddr).Port
	oteltest.ClearEnvironment()
	t.Setenv("OTEL_METRICS_EXPORTER", "prometheus")
	t.Setenv("OTEL_EXPORTER_PROMETHEUS_HOST", host)
	t.Setenv("OTEL_EXPORTER_PROMETHEUS_PORT", strconv.Itoa(port))
	return listener, port
}

func wantScraped(port int, lines ...string) error {
	response, err := http.Get(fmt.Sprintf("http://%s:%d/metrics", host, port))
	if err != nil {
		return err
	}
	page, err := io.ReadAll(response.Body)
	for _, line := range lines {
		if !strings.Contains(string(page), line) {
			err = errors.Join(err, fmt.Errorf("%s is missing from:\n%s", line, page))
		}
	}
	return errors.Join(err, response.Body.Close())
}

func TestEachRankIsScraped(t *testing.T) {
	listener, first := takePort(t)
	_ = listener.Close()
	runtimetest.Run(t, 2, func(ctx context.Context, rt *runtime.Runtime) error {
		own, err := runtime.Alloc[byte](rt, rt.HostMemory(), 100)
		all, failed := runtime.AllGather(ctx, rt.World(), own)
		if err := errors.Join(err, failed); err != nil {
			return err
		}
		if rt.Rank() == 1 {
			return wantScraped(first+1, `sluice_copies_started_total{sluice_rank="1"} 0`, `sluice_pool_used{sluice_rank="1"} 0`)
		}
		for range 20 {
			err = errors.Join(err, rt.Wait(ctx, rt.Copy(ctx, all[1], own)))
		}
		return errors.Join(err, wantScraped(first,
			`sluice_copies_started_total{sluice_rank="0"} 20`, `sluice_copied_bytes_total{sluice_path="tcp",sluice_rank="0"} 2000`))
	}, runtime.Networks("tcp"))
	again, err := net.Listen("tcp", listener.Addr().String())
	if err != nil {
		t.Fatalf("Close kept the port: %v", err)
	}
	_ = again.Close()
}

func TestPortInUseOnlyWarns(t *testing.T) {
	takePort(t)
	var log strings.Builder
	runtimetest.Run(t, 1, func(context.Context, *runtime.Runtime) error { return nil }, runtime.Logger(slog.New(slog.NewTextHandler(&log, nil))))
	if text := log.String(); !strings.Contains(text, "address already in use") || !strings.Contains(text, "set OTEL_EXPORTER_PROMETHEUS_PORT") {
		t.Errorf("the log has %q", text)
	}
}
