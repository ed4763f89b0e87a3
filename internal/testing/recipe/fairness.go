package recipe

// Jain returns Jain's index of fairness: 1 if the shares are even, and 1/n if one of n has everything.
func Jain(shares []float64) float64 {
	var sum, sumOfSquares float64
	for _, share := range shares {
		sum += share
		sumOfSquares += share * share
	}
	return sum * sum / (float64(len(shares)) * sumOfSquares)
}
