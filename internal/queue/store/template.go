package store

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// templates expands the names that [Store.Expand] lists. The templates are constants, so the cache stays small.
type templates struct {
	names    *strings.Replacer
	expanded sync.Map
}

var indexHint = regexp.MustCompile(` \{index (\w+)\}`)

// Expand adds these names to the templates of [sqldb.DB.SQL], and returns a template without them:
//
//	{ready}, {running}, {parked}, and so on       are the numbers of the states
//	{work}, {queues}, {inflow}, {delays}, {rates} are the store's [Tables]
//	{work_by_due}, {work_by_key}, {work_by_seq}   are {work} as t, to be read by that index
//	{index name}                                  follows a table, and names the index to read it by
//	{seq}                                         is the column seq, for the order or a bound in a secondary index
//	{row}, {body}                                 select a [Row] and a [Body]
//	{skip_locked}                                 locks the rows, and leaves out those that are locked already
//	{skip_locked_by_users}                        is that only where the application can lock rows: see [Tables.UniqueKey]
func (s *Store) Expand(template string) string {
	if expanded, ok := s.templates.expanded.Load(template); ok {
		return expanded.(string)
	}
	expanded := indexHint.ReplaceAllStringFunc(template, func(hint string) string {
		return s.db.UseIndex(indexHint.FindStringSubmatch(hint)[1])
	})
	expanded = s.templates.names.Replace(expanded)
	s.templates.expanded.Store(template, expanded)
	return expanded
}

// SQL renders a constant template that may use the names of [Store.Expand].
func (s *Store) SQL(template string) string {
	return s.db.SQL(s.Expand(template))
}

func (s *Store) names() *strings.Replacer {
	seqHint := s.db.UseIndex("PRIMARY")
	skipLockedByUsers := ""
	if s.UniqueKey {
		seqHint = s.db.UseIndex("by_seq")
		skipLockedByUsers = s.db.SkipLocked()
	}
	number := func(state State) string { return strconv.Itoa(int(state)) }

	return strings.NewReplacer(
		"{ready}", number(Ready),
		"{running}", number(Running),
		"{parked}", number(Parked),
		"{dead}", number(Dead),
		"{done}", number(Done),
		"{filling}", number(Filling),

		"{work}", s.Work,
		"{queues}", s.Queues,
		"{inflow}", s.Inflow,
		"{delays}", s.Delays,
		"{rates}", s.Rates,
		"{work_by_due}", s.Work+" t"+s.db.UseIndex("by_due"),
		"{work_by_key}", s.Work+" t"+s.db.UseIndex("by_key"),
		"{work_by_seq}", s.Work+" t"+seqHint,

		"{seq}", s.dialect.indexedSeq(),
		"{row}", rowColumns,
		"{body}", s.Body,
		" {skip_locked}", s.db.SkipLocked(),
		" {skip_locked_by_users}", skipLockedByUsers,

		"{wanted}", s.dialect.wantedKey(),
		" {no_read_ahead}", s.dialect.noReadAhead(),
		"{floor_on_server}", s.dialect.floorOnServer(),

		// These begin this package's own writes, which find their rows by seq.
		"{update_work}", "UPDATE "+s.dialect.updateTarget(s.Work, seqHint),
		"{delete_work}", "DELETE "+s.dialect.deleteTarget(s.Work, seqHint),
		"{delete_inflow}", "DELETE "+s.dialect.deleteTarget(s.Inflow, s.db.UseIndex("PRIMARY")),
	)
}
