package main

// rate is the fraction of the difference from its neighbours by which a cell changes in one step.
const rate = 0.1

// initialHeat is uneven, so that a cell in the wrong place shows in the result.
func initialHeat(z, y, x int) float64 { return float64((z*73+y*31+x*7)%101) / 101 }

// each calls visit for every cell of a block, with the cell's coordinates and its index in the field.
func (b box) each(visit func(z, y, x, index int)) {
	shape := b.withHalo().shape()
	for z := b.lo[0]; z < b.hi[0]; z++ {
		for y := b.lo[1]; y < b.hi[1]; y++ {
			row := ((z-b.lo[0]+1)*shape[1]+y-b.lo[1]+1)*shape[2] + 1
			for x := b.lo[2]; x < b.hi[2]; x++ {
				visit(z, y, x, row+x-b.lo[2])
			}
		}
	}
}

func (b box) initialize(cells []float64) {
	b.each(func(z, y, x, i int) { cells[i] = initialHeat(z, y, x) })
}

// step computes one time step. The float64 conversions round each product separately. Without them, the compiler would
// fuse the multiplication and the addition on some machines and not on others.
func (b box) step(next, now []float64) {
	shape := b.withHalo().shape()
	row, plane := shape[2], shape[1]*shape[2]
	b.each(func(_, _, _, i int) {
		around := now[i-plane] + now[i+plane] + now[i-row] + now[i+row] + now[i-1] + now[i+1]
		next[i] = now[i] + float64(rate*(around-float64(6*now[i])))
	})
}
