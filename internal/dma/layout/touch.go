package layout

// Touch reads a byte in each page that holds any of the n positions from at, and writes it back if write is set. Under
// memfd.Guard, it finds the faults that would crash the process if C code ran into them.
func Touch(memory []byte, l *Layout, at, n int64, write bool) {
	dense := Dense(n)
	for done := int64(0); done < n; {
		b := NextBlock(l, at+done, &dense, done, n-done)
		// Skip rows, but touch at least one in every page.
		step := max(pageBytes/b.DstPitch, 1)
		for row := int64(0); row < b.Rows-1; row += step {
			touchRun(memory[b.Dst+row*b.DstPitch:][:b.Width], write)
		}
		touchRun(memory[b.Dst+(b.Rows-1)*b.DstPitch:][:b.Width], write)
		done += b.Bytes()
	}
}

func touchRun(run []byte, write bool) {
	for i := 0; i < len(run)-1; i += pageBytes {
		touch(&run[i], &run[i], write)
	}
	touch(&run[len(run)-1], &run[len(run)-1], write)
}

// touch is given the same address twice, and returns the byte, so that the compiler keeps both accesses. They change
// nothing, so they are not a data race.
//
//go:noinline
//go:norace
func touch(to, from *byte, write bool) byte { //nolint:unparam // See above.
	b := *from
	if write {
		*to = b
	}
	return b
}
