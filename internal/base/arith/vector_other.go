//go:build !amd64 || race

package arith

func combineVectors(Kernel, []byte, []byte, []byte) int { return 0 }

func scaleVectors(numberType, []byte, int, int) int { return 0 }
