package roundtrip

import (
	"crypto/sha256"
	"iter"
	"slices"
)

// Fingerprint returns a hash of value, whose JSON is encoded. The hash stays the same when fields are reordered,
// and when fields that are zero are added or removed. The way in which it is made is part of the stored format.
func Fingerprint[T any](value *T, encoded []byte) [sha256.Size]byte {
	tree := parse(encoded)
	zeros := findZeroFields(tree, value)
	tree.sortMembers()
	return sha256.Sum256(tree.appendJSON(nil, zeros.contains))
}

// These bound the work of [EarlierEncodings].
const (
	maxGuesses      = 2048
	maxGuessedBytes = 32 << 20 // in all of the guesses together
)

// EarlierEncodings yields the JSON that value may have had before its type gained some of the fields that are now zero. It is
// for recognizing a value of which only a hash of the JSON was kept. The likeliest guesses come first, and their number
// is bounded.
func EarlierEncodings[T any](value *T, encoded []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		tree := parse(encoded)
		zeros := findZeroFields(tree, value)

		guessesLeft := min(maxGuesses, maxGuessedBytes/len(encoded))
		for addedFields := range subsets(len(zeros.numberOfField)) {
			guess := tree.appendJSON(nil, func(member *node) bool {
				field, isZero := zeros.numberOfMember[member]
				return isZero && slices.Contains(addedFields, field)
			})

			guessesLeft--
			if !yield(guess) || guessesLeft <= 0 {
				return
			}
		}
	}
}

// subsets yields every set of numbers below count, except the empty set. Each is in descending order, and is valid only
// until the next.
//
// New fields are usually added side by side, near a struct's end. So the sets of consecutive numbers
// come first, starting from the highest. The other sets follow, smallest first.
func subsets(count int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		for highest := count - 1; highest >= 0; highest-- {
			var consecutive []int
			for lowest := highest; lowest >= 0; lowest-- {
				consecutive = append(consecutive, lowest)
				if !yield(consecutive) {
					return
				}
			}
		}

		yieldUnlessConsecutive := func(set []int) bool {
			isConsecutive := set[0]-set[len(set)-1] == len(set)-1
			return isConsecutive || yield(set)
		}
		for size := 2; size < count; size++ {
			if !eachCombination(nil, count, size, yieldUnlessConsecutive) {
				return
			}
		}
	}
}

// eachCombination calls visit with every way to extend chosen to size numbers, by adding descending numbers that are
// less than below. It stops, and reports false, as soon as visit reports false.
func eachCombination(chosen []int, below, size int, visit func([]int) bool) bool {
	if len(chosen) == size {
		return visit(chosen)
	}
	for next := below - 1; next >= 0; next-- {
		if !eachCombination(append(chosen, next), next, size, visit) {
			return false
		}
	}
	return true
}
