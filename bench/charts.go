package main

import (
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/palette/brewer"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
)

// A chart shows one table as horizontal bars, a group for each row.
type chart struct {
	table, title, axis string
	mark               float64 // where to draw a line, if not 0
}

// drawCharts draws a part's charts from its CSV file.
func drawCharts(set *settings, p part) error {
	r, err := loadCSV(filepath.Join(set.out, p.name+".csv"))
	if err != nil {
		return err
	}
	for _, c := range p.charts {
		if t := r.find(c.table); t != nil {
			if err := c.draw(t, filepath.Join(set.out, p.name+"-"+c.table+"."+set.chartFormat)); err != nil {
				return err
			}
		}
	}
	return nil
}

// colourIndex gives a peer the same colour in every chart, and other columns the colours left.
func colourIndex(columns []string, column string) int {
	if i := slices.Index(allPeers, peer(column)); i >= 0 {
		return i
	}
	others := slices.DeleteFunc(slices.Clone(columns), func(c string) bool { return slices.Contains(allPeers, peer(c)) })
	return len(allPeers) + slices.Index(others, column)
}

func (c chart) draw(t *table, path string) error {
	const (
		barWidth    vg.Length = 8
		groupGap    vg.Length = 14
		margins     vg.Length = 70
		chartWidth  vg.Length = 600
		legendShare           = 0.25
		paletteSize           = 12
	)
	// The strong colours of the paired palette come first.
	order := [paletteSize]int{5, 1, 3, 9, 7, 11, 0, 4, 6, 2, 8, 10}
	palette, err := brewer.GetPalette(brewer.TypeQualitative, "Paired", paletteSize)
	if err != nil {
		return err
	}
	p := plot.New()
	p.Title.Text, p.X.Label.Text, p.Legend.Top = c.title, c.axis, true
	grid := plotter.NewGrid()
	grid.Horizontal.Color, grid.Vertical.Width = nil, 0.15
	p.Add(grid)
	rows := slices.Clone(t.rows)
	slices.Reverse(rows) // the axis runs upward
	for i, column := range t.columns {
		values := make(plotter.Values, len(rows))
		for j, row := range rows {
			values[j], _ = t.get(row, column)
		}
		bars, err := plotter.NewBarChart(values, barWidth)
		if err != nil {
			return err
		}
		bars.Horizontal, bars.LineStyle.Width = true, 0
		bars.Color = palette.Colors()[order[colourIndex(t.columns, column)%paletteSize]]
		bars.Offset = barWidth * (vg.Length(len(t.columns)-1)/2 - vg.Length(i))
		p.Add(bars)
		p.Legend.Add(column, bars)
	}
	p.NominalY(rows...)
	p.Y.Min, p.Y.Max = -0.5, float64(len(rows))-0.5
	if c.mark != 0 {
		line, err := plotter.NewLine(plotter.XYs{{X: c.mark, Y: p.Y.Min}, {X: c.mark, Y: p.Y.Max}})
		if err != nil {
			return err
		}
		line.Dashes = []vg.Length{3, 3}
		p.Add(line)
	}
	p.X.Max *= 1 + legendShare
	groupHeight := barWidth*vg.Length(len(t.columns)) + groupGap
	return p.Save(chartWidth, margins+groupHeight*vg.Length(max(len(rows), 2)), path)
}
