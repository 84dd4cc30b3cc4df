// Command nvmlapp is an application that uses NVML itself, beside package device.
package main

// int nvmlInit_v2(void);
// int nvmlDeviceGetCount_v2(unsigned *count);
import "C"

import (
	"fmt"
	"log"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/sluice/sluice/internal/gpu/device"
)

//export use
func use() {
	// These come first, when no Go code has loaded the library.
	fmt.Printf("C: %d, %d; ", C.nvmlInit_v2(), C.nvmlDeviceGetCount_v2(new(C.unsigned)))

	started := nvml.Init()
	count, counted := nvml.DeviceGetCount()
	fmt.Printf("go-nvml: %d, %d, %d GPUs; ", started, counted, count)
	nvml.Shutdown()

	driver, err := device.Open("", nil)
	if err != nil {
		log.Fatal(err)
	}
	info, err := driver.Describe(0)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Sluice: %d NVLinks\n", info.NVLinks)
}

func main() { use() }
