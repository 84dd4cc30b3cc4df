//go:build cgo

package nvml

// #cgo LDFLAGS: -ldl
import "C" // This makes the go command compile symbols.c.

import (
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/dl"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

const (
	nvmlLibrary = "libnvidia-ml.so.1"
	// readTime limits a wait for an Xid, and therefore how long closing a device takes. Every pollEvery-th read
	// also polls the GPU's utilization.
	readTime  = 100 * time.Millisecond
	pollEvery = 3
)

//go:generate go test -run ^TestNVMLSymbolsAreCurrent$ -generate

// A library is the loaded NVML.
type library struct {
	nvml.Interface
	handle *dl.DynamicLibrary
}

// loadLibrary loads NVML once. Like the CUDA driver, it stays loaded until the process ends.
var loadLibrary = sync.OnceValues(func() (*library, error) {
	l := &library{Interface: nvml.New(), handle: dl.New(nvmlLibrary, dl.RTLD_LAZY|dl.RTLD_LOCAL)}
	if err := l.handle.Open(); err != nil {
		return nil, fmt.Errorf("cannot load NVML: %w", err)
	}
	if err := l.requireSymbols("nvmlInit_v2", "nvmlDeviceGetHandleByUUID"); err != nil {
		return nil, err
	}
	return l, callError("nvmlInit", l.Init())
})

// requireSymbols returns an error that names the first function that the library lacks.
// Calling such a function is safe (see forward.h), but its error does not name it.
func (l *library) requireSymbols(symbols ...string) error {
	for _, symbol := range symbols {
		if l.handle.Lookup(symbol) != nil {
			return fmt.Errorf("%s lacks %s", nvmlLibrary, symbol)
		}
	}
	return nil
}

func callError(call string, result nvml.Return) error {
	if result == nvml.SUCCESS {
		return nil
	}
	return fmt.Errorf("%s: %w", call, result)
}

func unwatchable(err error) error {
	return fmt.Errorf("a lost GPU will be reported as gpu-error or gpu-stalled, with no Xid: %w", err)
}

// Open returns the Sensor of the GPU with the given UUID. If NVML can monitor only part of the GPU's
// health, Open returns both a Sensor and an error that says what is missing.
func Open(uuid string) (Sensor, error) {
	l, err := loadLibrary()
	if err != nil {
		return nil, unwatchable(err)
	}
	device, err := l.find(uuid)
	if err != nil {
		return nil, unwatchable(err)
	}
	s := &sensor{library: l, device: device}
	eventErr := s.subscribe()
	pollErr := l.requireSymbols("nvmlDeviceGetUtilizationRates")
	s.polls = pollErr == nil
	switch {
	case eventErr != nil && pollErr != nil:
		return s, unwatchable(errors.Join(eventErr, pollErr))
	case eventErr != nil:
		return s, fmt.Errorf("reports will have no Xid: %w", eventErr)
	case pollErr != nil:
		return s, fmt.Errorf("a lost GPU will be noticed only by its Xid: %w", pollErr)
	}
	return s, nil
}

// find looks a GPU up by its UUID, because CUDA and NVML number GPUs differently.
func (l *library) find(uuid string) (nvml.Device, error) {
	device, result := l.DeviceGetHandleByUUID(uuid)
	if result == nvml.SUCCESS {
		return device, nil
	}
	// A MIG instance has a UUID of its own, which NVML writes with another prefix.
	if device, result := l.DeviceGetHandleByUUID("MIG-" + strings.TrimPrefix(uuid, "GPU-")); result == nvml.SUCCESS {
		return device, nil
	}
	// A lookup by UUID fails if it meets any lost GPU on its way, so try the GPUs one by one.
	count, _ := l.DeviceGetCount()
	for index := range count {
		if device, result := l.DeviceGetHandleByIndex(index); result == nvml.SUCCESS {
			if found, _ := device.GetUUID(); found == uuid {
				return device, nil
			}
		}
	}
	return nil, callError("nvmlDeviceGetHandleByUUID", result)
}

type sensor struct {
	*library
	device nvml.Device
	// events is nil if NVML offers no Xid events, and polls is false if it offers no utilization.
	events nvml.EventSet
	polls  bool
	reads  int
	// polled is the result of the latest poll.
	polled Reading
}

func (s *sensor) subscribe() error {
	if err := s.requireSymbols("nvmlEventSetWait_v2"); err != nil {
		return err
	}
	events, result := s.EventSetCreate()
	if result != nvml.SUCCESS {
		return callError("nvmlEventSetCreate", result)
	}
	if result := s.device.RegisterEvents(nvml.EventTypeXidCriticalError, events); result != nvml.SUCCESS {
		_ = events.Free()
		return callError("nvmlDeviceRegisterEvents", result)
	}
	s.events = events
	return nil
}

func (s *sensor) NVLinks() int {
	if s.requireSymbols("nvmlDeviceGetNvLinkState") != nil {
		return -1
	}
	active := 0
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, result := s.device.GetNvLinkState(link); result == nvml.SUCCESS && state == nvml.FEATURE_ENABLED {
			active++
		}
	}
	return active
}

func (s *sensor) Read(stop <-chan struct{}) Reading {
	var (
		xid    int
		data   nvml.EventData
		result = nvml.ERROR_NOT_SUPPORTED
	)
	if s.events != nil {
		data, result = s.events.Wait(uint32(readTime.Milliseconds()))
	}
	if result == nvml.SUCCESS && data.EventType == nvml.EventTypeXidCriticalError {
		xid = int(data.EventData)
	} else if result != nvml.ERROR_TIMEOUT {
		// The wait has failed, perhaps because another GPU was lost. Pause, so that the caller does not spin.
		select {
		case <-stop:
		case <-time.After(readTime):
		}
	}
	s.reads++
	if s.polls && (s.reads%pollEvery == 1 || result != nvml.ERROR_TIMEOUT) {
		use, result := s.device.GetUtilizationRates()
		known := result == nvml.SUCCESS
		s.polled = Reading{Lost: result == nvml.ERROR_GPU_IS_LOST, Busy: known && use.Gpu > 0, Idle: known && use.Gpu == 0}
	}
	reading := s.polled
	reading.Xid = xid
	return reading
}

func (s *sensor) Close() {
	if s.events != nil {
		_ = s.events.Free()
	}
}
