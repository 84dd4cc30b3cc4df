package telemetry

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
)

// The SDK reads most OTEL_* variables itself. This file reads the ones that choose an exporter, which the SDK does not.

const (
	otlp       = "otlp"
	prometheus = "prometheus"
	// These two are the defaults that the specification gives.
	prometheusPort    = "9464"
	defaultGRPCTarget = "localhost:4317"
)

// A signal says how traces or metrics are exported. "Signal" is OpenTelemetry's word for such a kind of data.
type signal struct {
	otlp, prometheus bool
	// grpcTarget is set if OTLP goes over gRPC.
	grpcTarget string
	// implicit is set if no variable asks for this signal in particular, so the collector may not accept it.
	implicit bool
}

// firstSet returns the name and the value of the first of some environment variables that is set.
func firstSet(names ...string) (name, value string) {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return name, value
		}
	}
	return "", ""
}

// readSignal reads the variables for the name "TRACES" or "METRICS". known lists the exporters that it can have.
func readSignal(name string, known ...string) (signal, error) {
	if _, disabled := firstSet("OTEL_SDK_DISABLED"); strings.EqualFold(disabled, "true") {
		return signal{}, nil
	}
	const common = "OTEL_EXPORTER_OTLP_"
	endpointName, endpoint := firstSet(common+name+"_ENDPOINT", common+"ENDPOINT")
	listName, list := firstSet("OTEL_" + name + "_EXPORTER")
	s := signal{otlp: list == "" && endpoint != "", implicit: list == "" && endpointName == common+"ENDPOINT"}
	for _, word := range strings.Fields(strings.ToLower(strings.ReplaceAll(list, ",", " "))) {
		if word != "none" && !slices.Contains(known, word) {
			return signal{}, fmt.Errorf("%s names %q, which Sluice lacks; use %s or none, or pass a provider", listName, word, strings.Join(known, ", "))
		}
		s.otlp, s.prometheus = s.otlp || word == otlp, s.prometheus || word == prometheus
	}
	if !s.otlp {
		return s, nil
	}
	var err error
	switch protocolName, protocol := firstSet(common+name+"_PROTOCOL", common+"PROTOCOL"); strings.ToLower(protocol) {
	case "grpc":
		s.grpcTarget, err = grpcTarget(cmp.Or(endpoint, defaultGRPCTarget))
	case "", "http/protobuf", "http/json":
		// Given a bad URL, the SDK would fall back on its default address.
		if endpoint != "" {
			err = CheckURL(endpoint)
		}
	default:
		return signal{implicit: s.implicit}, fmt.Errorf("%s is %q; use http/protobuf, http/json or grpc", protocolName, protocol)
	}
	if err != nil {
		return signal{implicit: s.implicit}, fmt.Errorf("%s: %w", endpointName, err)
	}
	return s, nil
}

// grpcTarget returns the host and port of an http or https URL. Any other endpoint is a target in gRPC's
// own syntax, such as collector:4317, dns:///collector:4317 or unix:///run/otel.sock.
func grpcTarget(endpoint string) (string, error) {
	u, err := url.Parse(endpoint)
	switch {
	case err == nil && (u.Scheme == "http" || u.Scheme == "https"):
		return u.Host, CheckURL(endpoint)
	case err == nil && u.Scheme == "" && u.Host != "":
		return u.Host, nil
	}
	return endpoint, nil
}

// prometheusAddress returns the address that a rank listens on. The ranks of a host get consecutive ports.
func prometheusAddress(index int) (string, error) {
	_, host := firstSet("OTEL_EXPORTER_PROMETHEUS_HOST")
	name, text := firstSet("OTEL_EXPORTER_PROMETHEUS_PORT")
	first, err := strconv.ParseUint(cmp.Or(text, prometheusPort), 10, 16)
	if err != nil || first == 0 {
		return "", fmt.Errorf("%s is %q; use a port such as %s", name, text, prometheusPort)
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), strconv.Itoa(int(first)+index)), nil
}

// choosesSampler reports whether OTEL_TRACES_SAMPLER is set. It returns an error for a value that the SDK cannot parse,
// because the SDK would then trace everything.
func choosesSampler() (bool, error) {
	name, sampler := firstSet("OTEL_TRACES_SAMPLER")
	if sampler == "" {
		return false, nil
	}
	switch strings.TrimPrefix(strings.ToLower(sampler), "parentbased_") {
	case "always_on", "always_off":
	case "traceidratio":
		name, text := firstSet("OTEL_TRACES_SAMPLER_ARG")
		if ratio, err := strconv.ParseFloat(cmp.Or(text, "1"), 64); err != nil || ratio < 0 || ratio > 1 {
			return true, fmt.Errorf("%s is %q; use a number from 0 to 1, such as 0.01", name, text)
		}
	default:
		return true, fmt.Errorf("%s is %q; use always_on, always_off or traceidratio, with or without parentbased_ in front", name, sampler)
	}
	return true, nil
}
