package main

import (
	"fmt"
	"strings"
)

// bindingRows measures copies from C against those from Go, and copies from Python against mpi4py. compare.sh builds
// the C library only for rows whose names start with "c-", and installs Python only for those with "python-".
func bindingRows() []row {
	w := copyWork{tcp, 7200, 64}
	args := fmt.Sprint(w.bytes, w.window)
	inGo := copyRow(w.transport, w.bytes, w.window, func(w copyWork) []program { return selfBaseline(w.sluice(), "go") })
	mpi4py := mpiPair(w.transport, "mpi4py_copy.py "+args)
	for i := range mpi4py {
		mpi4py[i].who, mpi4py[i].line = "mpi4py", strings.Replace(mpi4py[i].line, "$BUILT/", "$PYTHON $BINDINGS/", 1)
	}
	return []row{
		{
			name: "c-" + inGo.name, work: inGo.work + ", from C",
			sluice: launched(w.transport, "$BUILT/c_copy "+args), baselines: inGo.baselines,
		},
		{
			name: "python-" + inGo.name, work: inGo.work + ", from Python, between regions",
			sluice: launched(w.transport, "$PYTHON $BINDINGS/python_copy.py regions "+args), baselines: mpi4py,
		},
		{
			name: "python-" + inGo.name + "-numpy", work: inGo.work + ", from Python, out of NumPy arrays",
			sluice: launched(w.transport, "$PYTHON $BINDINGS/python_copy.py arrays "+args), baselines: mpi4py,
		},
	}
}

// launched returns a run of a program on two ranks under "sluice run".
func launched(t transport, command string) program {
	return program{
		who: "Sluice", setting: "sluice", read: readRate(t.path()),
		line: fmt.Sprintf("$SLUICE run -n 2 -nodes %d -- %s $SECONDS", map[transport]int{tcp: 2, shm: 1}[t], command),
	}
}
