package history

func stopsFailNoRun(cutShort []Event) error {
	for _, run := range cutShort {
		if run.Refused {
			return violation("a graceful stop failed a run for good", run)
		}
	}
	return nil
}
