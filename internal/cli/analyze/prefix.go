package analyze

import "bytes"

// openMPITag is the middle of "[1,3]<stderr>:", which names rank 3.
const openMPITag = "]<std"

// cutLabel removes what a launcher put before a line, and returns the rank in it.
// The rest may open with a space that belongs to the label.
func cutLabel(line []byte) (rank int, rest []byte) {
	if end := bytes.Index(line, []byte(openMPITag)); end >= 0 {
		c := cursor{rest: line[bytes.LastIndexByte(line[:end], ',')+1:]}
		rank = c.rank()
		c.expect(openMPITag)
		if c.until(">:"); !c.failed {
			return rank, c.rest
		}
	}
	// srun -l writes "3: ", and MPICH's mpiexec -l "[3] ".
	c := cursor{rest: line}
	c.skipBlanks()
	closer := ":"
	if c.take("[") {
		closer = "]"
	}
	rank = c.rank()
	if c.expect(closer); c.failed || len(c.rest) > 0 && c.rest[0] != ' ' {
		return noRank, line
	}
	return rank, c.rest
}

// isMerePrefix reports whether what stands before a header is not worth reading: it
// is too short to say anything, or ends as grep's file names and most labels do.
func isMerePrefix(lead []byte) bool {
	const shortestPhrase = len("gpu-lost:")
	return len(lead) < shortestPhrase || lead[len(lead)-1] == ':' || string(lead[len(lead)-2:]) == ": "
}

// lastTag returns where the last tag of Open MPI's opens, or -1. Some versions
// write one in mid-line, where another rank's output cuts in.
func lastTag(text []byte) int {
	end := bytes.LastIndex(text, []byte(openMPITag))
	return bytes.LastIndexByte(text[:max(end, 0)], '[')
}
