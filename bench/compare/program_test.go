package main

import "testing"

func TestReadingRates(t *testing.T) {
	for _, c := range []struct {
		read   func([]byte) (float64, error)
		output string
		// want is 0 for an error.
		want float64
	}{
		{readRate(""), "[1.5] UCX WARN a line of its log\n{\"ops_per_s\": 12.5}\n", 12.5},
		{readRate("tcp"), `{"ops_per_s":1e7,"path":"tcp"}`, 1e7},
		{readRate("mapped"), `{"ops_per_s":1e7,"path":"tcp"}`, 0},
		{readRate(""), `{}`, 0},
		{readRate(""), "", 0},
		{readCPURate("tcp"), `{"ops_per_s":1,"ops_per_cpu_s":2,"path":"tcp"}`, 2},
		{readCPURate("tcp"), `{"ops_per_s":1,"path":"tcp"}`, 0},
		{readPerftest, "iterations,overall_mr\n5000000,0.030,0.038,0.038,199.26,199.26,26117000,26117406\n", 26117406},
		{readPerftest, "iterations,overall_mr\n", 0},
	} {
		if got, err := c.read([]byte(c.output)); (err != nil) != (c.want == 0) || err == nil && got != c.want {
			t.Errorf("%q gave %v, %v; want %v", c.output, got, err, c.want)
		}
	}
}
