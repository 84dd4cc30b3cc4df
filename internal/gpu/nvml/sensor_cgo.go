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
	// readTime bounds a wait for an Xid, and so how long Close takes. The GPU is polled
	// on every pollEvery-th read.
	readTime  = 100 * time.Millisecond
	pollEvery = 3
)

//go:generate go test -run ^TestNVMLSymbolsAreCurrent$ -generate

// A manager is NVML. A call to a function that the library lacks only fails (see
// forward.h). lacks tells of that beforehand, and names the function.
type manager struct {
	nvml.Interface
	lacks func(symbols ...string) error
}

// theManager stays loaded until the process ends, as CUDA does.
var theManager = sync.OnceValues(func() (*manager, error) {
	library := dl.New(nvmlLibrary, dl.RTLD_LAZY|dl.RTLD_LOCAL)
	if err := library.Open(); err != nil {
		return nil, fmt.Errorf("cannot load NVML: %w", err)
	}
	m := &manager{Interface: nvml.New(), lacks: func(symbols ...string) error {
		for _, symbol := range symbols {
			if library.Lookup(symbol) != nil {
				return fmt.Errorf("%s lacks %s", nvmlLibrary, symbol)
			}
		}
		return nil
	}}
	if err := m.lacks("nvmlInit_v2", "nvmlDeviceGetHandleByUUID"); err != nil {
		return nil, err
	}
	return m, failure("nvmlInit", m.Init())
})

func failure(call string, result nvml.Return) error {
	if result == nvml.SUCCESS {
		return nil
	}
	return fmt.Errorf("%s: %w", call, result)
}

// Open opens the Sensor of the GPU with a UUID.
func Open(uuid string) (Sensor, error) {
	m, err := theManager()
	if err != nil {
		return nil, unwatchable(err)
	}
	return m.open(uuid)
}

func unwatchable(err error) error {
	return fmt.Errorf("a lost GPU will be reported as gpu-error or gpu-stalled, with no Xid: %w", err)
}

func (m *manager) open(uuid string) (Sensor, error) {
	device, err := m.find(uuid)
	if err != nil {
		return nil, unwatchable(err)
	}
	s := &nvmlSensor{manager: m, device: device}
	eventErr, pollErr := s.subscribe(), m.lacks("nvmlDeviceGetUtilizationRates")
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

// find joins CUDA's view of a GPU to NVML's, which numbers them differently.
func (m *manager) find(uuid string) (nvml.Device, error) {
	device, result := m.DeviceGetHandleByUUID(uuid)
	if result == nvml.SUCCESS {
		return device, nil
	}
	// CUDA gives a part of a GPU under MIG a UUID of its own.
	if device, result := m.DeviceGetHandleByUUID("MIG-" + strings.TrimPrefix(uuid, "GPU-")); result == nvml.SUCCESS {
		return device, nil
	}
	// The look-up fails if it passes any GPU that is lost.
	count, _ := m.DeviceGetCount()
	for index := range count {
		if device, result := m.DeviceGetHandleByIndex(index); result == nvml.SUCCESS {
			if found, _ := device.GetUUID(); found == uuid {
				return device, nil
			}
		}
	}
	return nil, failure("nvmlDeviceGetHandleByUUID", result)
}

type nvmlSensor struct {
	*manager
	device nvml.Device
	// events is nil, and polls false, if NVML does not offer them.
	events nvml.EventSet
	polls  bool
	reads  int
	// polled is from the latest poll.
	polled Reading
}

func (s *nvmlSensor) subscribe() error {
	if err := s.lacks("nvmlEventSetWait_v2"); err != nil {
		return err
	}
	events, result := s.EventSetCreate()
	if result != nvml.SUCCESS {
		return failure("nvmlEventSetCreate", result)
	}
	if result := s.device.RegisterEvents(nvml.EventTypeXidCriticalError, events); result != nvml.SUCCESS {
		_ = events.Free()
		return failure("nvmlDeviceRegisterEvents", result)
	}
	s.events = events
	return nil
}

func (s *nvmlSensor) NVLinks() int {
	if s.lacks("nvmlDeviceGetNvLinkState") != nil {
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

func (s *nvmlSensor) Read(stop <-chan struct{}) Reading {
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
		// The wait has failed, which another GPU's loss can cause too.
		select {
		case <-stop:
		case <-time.After(readTime):
		}
	}
	if s.reads++; s.polls && (s.reads%pollEvery == 1 || result != nvml.ERROR_TIMEOUT) {
		use, result := s.device.GetUtilizationRates()
		known := result == nvml.SUCCESS
		s.polled = Reading{Lost: result == nvml.ERROR_GPU_IS_LOST, Busy: known && use.Gpu > 0, Idle: known && use.Gpu == 0}
	}
	reading := s.polled
	reading.Xid = xid
	return reading
}

func (s *nvmlSensor) Close() {
	if s.events != nil {
		_ = s.events.Free()
	}
}
