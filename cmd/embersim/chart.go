package main

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
)

const (
	chartWidth, chartHeight = 9 * vg.Inch, 5 * vg.Inch
	margin                  = 0.15 * vg.Inch
	legendWidth             = 1.6 * vg.Inch // right of the axes, where no curve can run under it
	// maxLabels is how many budgets can be labelled without overlap.
	maxLabels = 9
)

func init() {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
}

// saveChart draws hit ratio against budget. The path's extension chooses the format.
func (r *report) saveChart(path string) error {
	p := plot.New()
	p.Title.Text = filepath.Base(r.source) + ": " + r.summary()
	p.Title.Padding = vg.Points(10)
	p.X.Label.Text = fmt.Sprintf("Budget in %s (log scale)", r.budgets[0].unit())
	p.Y.Label.Text = "Hit ratio, % of requests"
	legend := plot.NewLegend()
	legend.Top, legend.Left, legend.Padding, legend.YOffs = true, true, vg.Points(4), -2*margin

	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 215}, color.Gray{Y: 215}
	p.Add(grid)
	for i, c := range r.curves() {
		points := make(plotter.XYs, len(c.hits))
		for j, hits := range c.hits {
			points[j] = plotter.XY{X: position(r.budgets[j]), Y: r.hitPercent(hits)}
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return err
		}
		line.Width, line.Color, marks.Shape = vg.Points(1.5), plotutil.DarkColors[i%len(plotutil.DarkColors)], plotutil.Shape(i)
		if c.name == optimumName {
			line.Color, line.Dashes = color.Gray{Y: 70}, plotutil.Dashes(1)
		} else if i >= len(plotutil.DarkColors) {
			line.Dashes = plotutil.Dashes(2)
		}
		marks.Color, marks.Radius = line.Color, vg.Points(3)
		p.Add(line, marks)
		legend.Add(c.name, line, marks)
	}

	span := max(p.X.Max-p.X.Min, 0.1)
	p.X.Min, p.X.Max = p.X.Min-span/30, p.X.Max+span/30
	p.X.Tick.Marker = budgetTicks(r.budgets, span/maxLabels)
	p.Y.Min, p.Y.Max = 0, min(100, 10*math.Floor(p.Y.Max/10)+10)
	p.Y.Tick.Marker = percentTicks(p.Y.Max)
	return saveWithLegend(path, p, legend)
}

func saveWithLegend(path string, p *plot.Plot, legend plot.Legend) error {
	canvas, err := draw.NewFormattedCanvas(chartWidth, chartHeight, strings.ToLower(filepath.Ext(path))[1:])
	if err != nil {
		return err
	}
	page := draw.New(canvas)
	page.SetColor(color.White) // an SVG has no background of its own
	page.Fill(page.Path())
	p.Draw(draw.Crop(page, margin, -legendWidth-margin, margin, -margin))
	legend.Draw(draw.Crop(page, chartWidth-legendWidth, 0, margin, -margin))

	var image bytes.Buffer
	if _, err := canvas.WriteTo(&image); err != nil {
		return err
	}
	return os.WriteFile(path, image.Bytes(), 0o666)
}

func position(b budget) float64 { return math.Log2(float64(b.limit)) }

// budgetTicks marks every budget, and labels those that are at least gap apart.
func budgetTicks(budgets []budget, gap float64) (ticks plot.ConstantTicks) {
	labelled := math.Inf(-1)
	for _, b := range budgets {
		tick := plot.Tick{Value: position(b)}
		if tick.Value-labelled >= gap {
			tick.Label, labelled = b.String(), tick.Value
		}
		ticks = append(ticks, tick)
	}
	return ticks
}

func percentTicks(top float64) (ticks plot.ConstantTicks) {
	step := 10.0
	if top <= 20 {
		step = 2
	}
	for percent := 0.0; percent <= top; percent += step {
		ticks = append(ticks, plot.Tick{Value: percent, Label: fmt.Sprint(percent)})
	}
	return ticks
}
