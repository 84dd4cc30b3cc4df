package device_test

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/gpu"
	"github.com/sluice/sluice/internal/gpu/device"
	"github.com/sluice/sluice/internal/testing/gputest"
	"github.com/sluice/sluice/internal/testing/testenv"
)

func TestTransfersMatchANaiveCopy(t *testing.T) {
	const size = 4096
	r := newFixture(t)
	remote, err := r.open(1).Alloc(size)
	testenv.Check(t, err)
	local, deviceSrc := r.alloc(size), r.alloc(size)
	src, got := pattern(r.host(size)), r.host(size)
	testenv.Check(t, <-r.submit(upload(deviceSrc, src)))

	rapid.Check(t, func(t *rapid.T) {
		x := device.Transfer{
			Kind:     rapid.SampledFrom([]device.Kind{device.HostToDevice, device.DeviceToHost, device.DeviceToDevice}).Draw(t, "kind"),
			Width:    rapid.Int64Range(0, 100).Draw(t, "width"),
			Rows:     rapid.Int64Range(1, 20).Draw(t, "rows"),
			SrcPitch: rapid.Int64Range(0, 150).Draw(t, "source pitch"),
		}
		x.DstPitch = rapid.Int64Range(x.Width, 150).Draw(t, "destination pitch")
		dstAt, srcAt := rapid.Int64Range(0, 999).Draw(t, "to"), rapid.Int64Range(0, 999).Draw(t, "from")
		deviceDst := local
		if rapid.Bool().Draw(t, "to the other GPU") {
			deviceDst = remote.Pointer
		}

		want := make([]byte, size)
		for row := range x.Rows {
			copy(want[dstAt+row*x.DstPitch:], src[srcAt+row*x.SrcPitch:][:x.Width])
		}

		clear(got)
		x.Dst, x.Src = deviceDst+gpu.Pointer(dstAt), deviceSrc+gpu.Pointer(srcAt)
		if x.Kind == device.HostToDevice {
			x.Src = gpu.HostPointer(src[srcAt:])
		}
		transfers := []device.Transfer{upload(deviceDst, got), x, download(got, deviceDst)}
		if x.Kind == device.DeviceToHost {
			x.Dst = gpu.HostPointer(got[dstAt:])
			transfers = []device.Transfer{x}
		}
		if err := <-r.submit(transfers...); err != nil {
			t.Fatal(err)
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("%+v left the wrong bytes", x)
		}
	})
}

func TestRowsAreCopiedSinglyOnlyIfThePitchIsRefused(t *testing.T) {
	const rows, width = 3, 8
	for _, test := range []struct {
		name            string
		pitch           int64
		copies, refused int
	}{
		{"ordinary", 64, 1, 0},
		{"at the limit", gputest.MaxPitchBytes, 1, 0},
		{"above the limit", gputest.MaxPitchBytes + 4, rows, 0},
		{"refused", 63, rows, 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := newFixture(t)
			packed, spread := r.alloc(rows*width), r.alloc(rows*test.pitch)
			src, got := pattern(r.host(rows*width)), r.host(rows*width)
			testenv.Check(t, <-r.submit(upload(packed, src), device.Transfer{
				Kind: device.DeviceToDevice, Dst: spread, Src: packed,
				Width: width, Rows: rows, DstPitch: test.pitch, SrcPitch: width,
			}))
			if c := r.control.Counts(); c.Copies-1 != test.copies || c.RefusedCopies != test.refused {
				t.Errorf("%d copies and %d refusals, want %d and %d", c.Copies-1, c.RefusedCopies, test.copies, test.refused)
			}
			for row := range int64(rows) {
				testenv.Check(t, <-r.submit(download(got[row*width:][:width], spread+gpu.Pointer(row*test.pitch))))
			}
			if !bytes.Equal(got, src) {
				t.Errorf("got %x, want %x", got, src)
			}
		})
	}
}

func TestBadTransfersMoveNothing(t *testing.T) {
	r := newFixture(t)
	p, host := r.allocAtEnd(64), r.host(4096)
	for _, test := range []struct {
		transfer device.Transfer
		want     string
	}{
		{device.Transfer{Kind: 4, Width: 8, Rows: 1}, "unknown kind 4"},
		{device.Transfer{Width: -8, Rows: 1}, "1 rows of -8 bytes"},
		{device.Transfer{Width: 8}, "0 rows of 8 bytes"},
		{device.Transfer{Width: 8, Rows: 2, DstPitch: 4, SrcPitch: 8}, "destination pitch 4"},
		{device.Transfer{Width: 8, Rows: 2, DstPitch: 8, SrcPitch: -8}, "source pitch -8"},
		{device.Transfer{Width: 65, Rows: 1}, "gpu0: cuMemcpyHtoDAsync: CUDA_ERROR_INVALID_VALUE (1)"},
		{device.Transfer{Width: 8, Rows: 9, DstPitch: 8, SrcPitch: 8}, "CUDA_ERROR_INVALID_VALUE"},
	} {
		test.transfer.Dst, test.transfer.Src = p, gpu.HostPointer(host)
		testenv.WantError(t, <-r.submit(test.transfer), test.want)
	}
	if c := r.control.Counts(); c.Copies != 0 {
		t.Errorf("%d copies reached the stream", c.Copies)
	}
	testenv.Check(t, <-r.submit())
	testenv.Check(t, <-r.submit(upload(p, host[:64])))
}
