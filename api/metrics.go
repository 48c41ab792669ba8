package api

import (
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"hone/internal/queue"
	"hone/internal/runs"
	"hone/kernels"
)

// No label holds what a client chose. A device trains one run at a time, so it labels that run's figures.

// instrument serves /metrics, and counts what next answers.
func (s *server) instrument(next http.Handler) http.Handler {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "hone_http_requests_total", Help: "Requests answered."}, []string{"route", "code"})
	seconds := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "hone_http_request_seconds", Help: "Time to answer a request."}, []string{"route"})
	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, seconds, runCollector{}, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	s.mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		route := prometheus.Labels{"route": "none"}
		// The pattern of a redirect can be the client's own path.
		if _, pattern := s.mux.Handler(r); pattern != "" && pattern[0] != '/' {
			route["route"] = pattern
		}
		promhttp.InstrumentHandlerCounter(requests.MustCurryWith(route), promhttp.InstrumentHandlerDuration(seconds.MustCurryWith(route), next))(w, r)
	})
}

func deviceGauge(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, []string{"device"}, nil)
}

var (
	runsGauge   = prometheus.NewDesc("hone_runs", "Runs in each state.", []string{"status"}, nil)
	queueGauge  = deviceGauge("hone_queue_length", "Runs that wait for the device.")
	memoryGauge = deviceGauge("hone_device_memory_bytes", "Memory that the device's run has planned.")
	stepGauge   = deviceGauge("hone_step", "Last finished step of the device's run.")
	tokensGauge = deviceGauge("hone_trained_tokens", "Tokens that the device has trained for its run.")

	scalarGauges = map[string]*prometheus.Desc{
		"perf/step_seconds":      deviceGauge("hone_step_seconds", "Wall time of the last step of the device's run."),
		"perf/tokens_per_second": deviceGauge("hone_tokens_per_second", "Speed of that step, divided among the run's devices."),
		"train/reward":           deviceGauge("hone_reward", "Mean reward of that step."),
		"train/loss":             deviceGauge("hone_loss", "Loss of that step."),
		"eval/reward":            deviceGauge("hone_eval_reward", "Mean reward of the last evaluation of the device's run."),
	}
)

// runCollector reads the runs at each scrape, so it counts those of the CLI too, and forgets nothing in a restart.
type runCollector struct{}

func (runCollector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{runsGauge, queueGauge, memoryGauge, stepGauge, tokensGauge} {
		out <- desc
	}
	for _, desc := range scalarGauges {
		out <- desc
	}
}

func (runCollector) Collect(out chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, label string, value float64) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, label)
	}
	counts := map[runs.Status]float64{runs.Pending: 0, runs.Running: 0, runs.Stalled: 0, runs.Stopped: 0, runs.Failed: 0, runs.Completed: 0}
	all, _ := runs.List() // a run that cannot be read is not counted
	for _, run := range all {
		if summary, err := run.Summary(); err == nil {
			counts[summary.Status]++
		}
	}
	for status, n := range counts {
		set(runsGauge, string(status), n)
	}
	queues, err := queue.Demands()
	if err != nil {
		out <- prometheus.NewInvalidMetric(queueGauge, err)
	}
	for _, device := range knownDevices() {
		if _, asked := queues[device]; !asked && err == nil {
			queues[device] = queue.Demand{}
		}
	}
	for device, queue := range queues {
		holder := queue.Holder
		set(queueGauge, device, float64(queue.Waiting))
		set(memoryGauge, device, float64(holder.Bytes))
		run, summary, err := findRun(holder.Run)
		if err != nil { // the device is idle
			continue
		}
		var tokens int64
		for i, use := range summary.Devices {
			if len(holder.Devices) == 1 || i == slices.Index(holder.Devices, device) {
				tokens += use.Tokens
			}
		}
		set(stepGauge, device, float64(summary.Step))
		set(tokensGauge, device, float64(tokens))
		scalars, _ := run.LastScalars()
		for name, desc := range scalarGauges {
			if value, ok := scalars[name]; ok {
				if name == "perf/tokens_per_second" { // so that a sum over devices is the machine's
					value /= float64(len(holder.Devices))
				}
				set(desc, device, value)
			}
		}
	}
}

// knownDevices have figures even while they are idle.
var knownDevices = sync.OnceValue(func() []string {
	names, _ := kernels.Visible() // a run that asks for a broken GPU reports it
	ids := []string{"cpu"}
	for _, name := range names {
		ids = append(ids, kernels.Identify(name))
	}
	return ids
})
