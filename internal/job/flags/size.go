package flags

import (
	"fmt"
	"math/big"
	"strings"
)

const (
	kib = 1 << (10 * (iota + 1))
	mib
	gib
	tib
)

// unitLetters holds the first letters of the units from 2¹⁰ up.
const unitLetters = "KMGTPE"

// ParseSize parses a size such as 4096, 3.5g, 256KB, 256KiB or "8 B". Every unit is binary, as in Realm, and case does
// not matter. A number without a unit is multiplied by bareUnit. The result is rounded down to whole bytes.
func ParseSize(s string, bareUnit int64) (int64, error) {
	text := strings.TrimSpace(s)
	suffix := strings.TrimLeft(text, ".0123456789")
	// Rationals are exact where a float64 would round sizes above 2⁵³.
	size, isNumber := new(big.Rat).SetString(text[:len(text)-len(suffix)])
	unit, isUnit := parseUnit(strings.TrimSpace(suffix), bareUnit)
	if !isNumber || !isUnit {
		return 0, fmt.Errorf("%q is not a size; use a number from 0 up and a unit (b, k, m, g or t), such as 256k or 3.5g", s)
	}
	if unit == 1 && !size.IsInt() {
		return 0, fmt.Errorf("%q is not a whole number of bytes; add a unit (k, m, g or t)", s)
	}
	bytes := new(big.Int).Mul(size.Num(), big.NewInt(unit))
	if !bytes.Quo(bytes, size.Denom()).IsInt64() {
		return 0, fmt.Errorf("%q is too large; use a size below 8 EiB", s)
	}
	return bytes.Int64(), nil
}

func parseUnit(suffix string, bareUnit int64) (bytes int64, ok bool) {
	suffix = strings.ToUpper(suffix)
	switch suffix {
	case "":
		return bareUnit, true
	case "B":
		return 1, true
	}
	i := strings.IndexByte(unitLetters, suffix[0])
	if tail := suffix[1:]; i < 0 || (tail != "" && tail != "B" && tail != "IB") {
		return 0, false
	}
	return kib << (10 * i), true
}
