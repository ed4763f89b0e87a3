package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/dblock/dblock/internal/admin"
)

// A report is what a command prints, in both of the forms that the user may ask for.
type report struct {
	table [][]string
	json  any
}

// sentenceReport returns a report whose table is one line of text.
func sentenceReport(sentence string, value any) report {
	return report{table: [][]string{{sentence}}, json: value}
}

// These are the descriptions of the --json flag.
const (
	jsonUsage       = "print JSON, on one line"
	jsonArrayUsage  = "print a JSON array, on one line"
	jsonObjectUsage = "print a JSON object, on one line"
)

// A printer prints a command's reports as tables, or as JSON if the command was given --json.
type printer struct {
	cmd    *cobra.Command
	asJSON bool
}

// newPrinter adds the --json flag to cmd.
func newPrinter(cmd *cobra.Command, usage string) *printer {
	p := &printer{cmd: cmd}
	cmd.Flags().BoolVar(&p.asJSON, "json", false, usage)
	return p
}

func (p *printer) stdout() io.Writer { return p.cmd.OutOrStdout() }

func (p *printer) print(r report) error { return p.printTo(p.stdout(), r) }

func (p *printer) printTo(w io.Writer, r report) error {
	if p.asJSON {
		return writeJSON(w, r.json)
	}
	return writeTable(w, r.table)
}

// A listFormat says how to print a list: as a table with a row for each item, or as a JSON array.
type listFormat[Item any] struct {
	// header is nil if the table has none.
	header []string
	row    func(Item) []string
	json   func(Item) any
}

func (f listFormat[Item]) report(items []Item) report {
	var table [][]string
	if f.header != nil {
		table = append(table, f.header)
	}
	values := []any{} // An empty list is printed as [], not as null.
	for _, item := range items {
		table = append(table, f.row(item))
		values = append(values, f.json(item))
	}
	return report{table: table, json: values}
}

// printPartial prints the result of a read that may have failed, and returns readErr.
// A read that fails may still have found some items, and the operator needs to see those.
func (f listFormat[Item]) printPartial(out *printer, items []Item, readErr error) error {
	if readErr != nil && len(items) == 0 {
		return readErr
	}
	return errors.Join(readErr, out.print(f.report(items)))
}

// writeTable writes rows in aligned columns.
func writeTable(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = admin.Visible(cell)
		}
		if _, err := fmt.Fprintln(table, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// writeJSON writes value on one line.
func writeJSON(w io.Writer, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, escapeForJSON(string(text)))
	return err
}
