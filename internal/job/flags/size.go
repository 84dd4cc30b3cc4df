package flags

import (
	"fmt"
	"math/big"
	"strconv"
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

// ParseSize reads a size such as 4096, 3.5g, 256KB, 256KiB or "8 B". Every unit
// is binary, as in Realm, and case does not matter. A number without a unit
// counts bareUnit bytes each. A fraction of a larger unit is rounded down to
// whole bytes.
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

// FormatSize writes a size for people: "256 KiB", "1.5 MiB", "7200 B". It is
// exact for round sizes and for all below 64 KiB, and otherwise rounds to one
// decimal.
func FormatSize(bytes int64) string {
	i, unit := 0, int64(kib)
	for bytes/unit >= kib {
		i, unit = i+1, unit*kib
	}
	round := bytes%(unit/4) == 0
	if bytes < kib || (!round && bytes < 64*kib) {
		return fmt.Sprintf("%d B", bytes)
	}
	decimals := 1
	if round {
		decimals = -1 // As many as it takes, which is at most two.
	}
	return fmt.Sprintf("%s %ciB", strconv.FormatFloat(float64(bytes)/float64(unit), 'f', decimals, 64), unitLetters[i])
}
