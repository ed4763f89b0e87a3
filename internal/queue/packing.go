package queue

import (
	"slices"

	"github.com/dblock/dblock/internal/queue/store"
)

// callBytes bounds the bodies in one call, unless the call has only one.
const callBytes = 4 << 20

// mayShareCall reports whether a row can be in an ordinary call with other rows.
func mayShareCall(row store.Row) bool {
	return row.Solo == store.Together && row.Crashes == 0
}

// packCalls puts jobs into calls of up to callSize. Jobs that keep failing go into calls of their own, of up to retrySize.
// The jobs that are on trial have one call together.
// A key's jobs come in order, and all go into one call, since two calls would run side by side.
func packCalls(jobs []*Job, callSize, retrySize int) [][]*Job {
	if callSize == 1 {
		return pack(jobs, 1)
	}
	var onTrial, fresh, retried []*Job
	keyFails := map[string]bool{}
	for _, job := range jobs {
		fails, seen := keyFails[job.Key]
		if !seen || job.Key == "" {
			fails = job.keptFailing()
			keyFails[job.Key] = fails
		}
		switch {
		case job.Solo == store.OnTrial:
			onTrial = append(onTrial, job)
		case fails:
			retried = append(retried, job)
		default:
			fresh = append(fresh, job)
		}
	}

	var calls [][]*Job
	if len(onTrial) > 0 {
		calls = append(calls, onTrial)
	}
	return slices.Concat(calls, pack(fresh, callSize), pack(retried, retrySize))
}

// pack fills one call after another with whole groups.
func pack(jobs []*Job, size int) [][]*Job {
	var calls [][]*Job
	open := -1 // the index of the call that is being filled
	var openBytes int64

	for _, group := range groupByKey(jobs, size) {
		groupBytes := bytesOf(group)
		fits := open >= 0 && len(calls[open])+len(group) <= size && openBytes+groupBytes <= callBytes
		switch {
		case !mayShareCall(group[0].Row):
			calls = append(calls, group)
		case fits:
			calls[open] = append(calls[open], group...)
			openBytes += groupBytes
		default:
			open = len(calls)
			openBytes = groupBytes
			calls = append(calls, group)
		}
	}
	return calls
}

// groupByKey gathers each key's jobs into a group. A job without a key is a group by itself, and so is every job if calls have a size of 1.
func groupByKey(jobs []*Job, size int) [][]*Job {
	var groups [][]*Job
	groupOfKey := map[string]int{}
	for _, job := range jobs {
		i, seen := groupOfKey[job.Key]
		if seen && job.Key != "" && size > 1 {
			groups[i] = append(groups[i], job)
			continue
		}
		groupOfKey[job.Key] = len(groups)
		groups = append(groups, []*Job{job})
	}
	return groups
}

func bytesOf(jobs []*Job) int64 {
	var total int64
	for _, job := range jobs {
		total += job.Size
	}
	return total
}
