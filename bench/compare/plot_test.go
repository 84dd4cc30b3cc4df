package main

import (
	"encoding/xml"
	"slices"
	"testing"
)

func TestPlotIsOnLogAxes(t *testing.T) {
	var svg struct {
		Lines []struct {
			Points string `xml:"points,attr"`
		} `xml:"polyline"`
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal(drawPlot([]int{1, kib, mib}, []panel{{"TCP", []curve{{"Sluice", []float64{1e7, 1e8, 1e9}}}}}), &svg); err != nil {
		t.Fatal(err)
	}
	// The panel spans three decades up, from its bottom left corner.
	if want := "76.0,364.0 266.0,264.0 456.0,164.0"; svg.Lines[0].Points != want {
		t.Errorf("the curve is %s, want %s", svg.Lines[0].Points, want)
	}
	for _, label := range []string{"10 MB/s", "1 GB/s", "10 GB/s", "1 B", "1 KiB", "1 MiB", "TCP", "Sluice"} {
		if !slices.Contains(svg.Texts, label) {
			t.Errorf("no label %q among %q", label, svg.Texts)
		}
	}
}
