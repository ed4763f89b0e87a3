package main

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

// A panel is one bar chart.
type panel struct {
	title string
	bars  []bar
}

type bar struct {
	label       string
	value       float64
	highlighted bool
}

// The chart's sizes are in pixels.
const (
	panelsPerRow = 2
	panelWidth   = 440
	labelWidth   = 190
	longestBar   = 190
	lineHeight   = 18
)

// drawChart returns the panels as SVG. They must all have the same number of bars.
func drawChart(panels []panel) string {
	panelHeight := (len(panels[0].bars) + 2) * lineHeight // with a title and a gap
	panelRows := (len(panels) + panelsPerRow - 1) / panelsPerRow

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n",
		panelsPerRow*panelWidth, panelRows*panelHeight+lineHeight)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	for i, p := range panels {
		column := i % panelsPerRow
		row := i / panelsPerRow
		p.draw(&svg, column*panelWidth, row*panelHeight+lineHeight)
	}
	svg.WriteString("</svg>\n")
	return svg.String()
}

// draw puts the panel's title at x and y, and its bars below. Each panel has its own scale, which starts at zero.
func (p panel) draw(svg *strings.Builder, x, y int) {
	fmt.Fprintf(svg, `<text x="%d" y="%d" font-weight="bold">%s (pairs a second)</text>`+"\n", x+10, y, html.EscapeString(p.title))

	highest := slices.MaxFunc(p.bars, func(a, b bar) int { return cmp.Compare(a.value, b.value) })
	barStart := x + labelWidth
	for _, b := range p.bars {
		y += lineHeight
		length := int(b.value / highest.value * longestBar)
		colour := "#b8bec6"
		if b.highlighted {
			colour = "#1f6feb"
		}

		fmt.Fprintf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, barStart-6, y, html.EscapeString(b.label))
		fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%d" height="13" fill="%s"/>`, barStart, y-11, length, colour)
		fmt.Fprintf(svg, `<text x="%d" y="%d">%s</text>`+"\n", barStart+length+4, y, rounded(b.value))
	}
}
