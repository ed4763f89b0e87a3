package roundtrip

import (
	"bytes"
	"math"
	"math/big"
	"reflect"
	"slices"
	"strconv"
)

// Package json decodes a number in an interface as a float64. This file finds the numbers that would be changed by that.

// isInexactAsFloat reports whether value is an integer that no float64 equals, even if one is written with the same digits.
func isInexactAsFloat(value reflect.Value) bool {
	var exact big.Float
	switch {
	case value.CanInt():
		exact.SetInt64(value.Int())
	case value.CanUint():
		exact.SetUint64(value.Uint())
	default:
		return false
	}
	_, accuracy := exact.Float64()
	return accuracy != big.Exact
}

// hasRoundedNumber reports whether a number anywhere in the tree would be changed by a float64.
func (n *node) hasRoundedNumber() bool {
	if n.isNumber() {
		return !survivesFloat(n.text)
	}
	return slices.ContainsFunc(n.children, (*node).hasRoundedNumber)
}

// survivesFloat reports whether a JSON number is still the same after it has been read into a float64, and written again.
func survivesFloat(number []byte) bool {
	const safeDigits = 15 // a float64 keeps any decimal number of so many digits
	if len(number) <= safeDigits && !bytes.ContainsAny(number, "eE") {
		return true
	}

	asFloat, err := strconv.ParseFloat(string(number), 64)
	if err != nil {
		return false
	}
	return sameNumber(number, strconv.AppendFloat(nil, asFloat, 'e', -1, 64))
}

// sameNumber reports whether two JSON numbers have exactly the same value, however they are written.
func sameNumber(a, b []byte) bool {
	exactA, okA := new(big.Rat).SetString(string(a))
	exactB, okB := new(big.Rat).SetString(string(b))
	return okA && okB && exactA.Cmp(exactB) == 0
}

func isNaN(value reflect.Value) bool { return value.CanFloat() && math.IsNaN(value.Float()) }
