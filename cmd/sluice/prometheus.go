package main

// The command serves no default mux, so it can have the exporter.
import _ "github.com/sluice/sluice/runtime/prometheus"
