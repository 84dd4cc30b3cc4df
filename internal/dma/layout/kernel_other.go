//go:build !amd64 || race

package layout

func moveLong(dst, src []byte) { copy(dst, src) }

func moveUncached(dst, src []byte) { copy(dst, src) }

func moveBlock(dst, src []byte, b *Block, _ bool) { moveBlockPortably(dst, src, b) }
