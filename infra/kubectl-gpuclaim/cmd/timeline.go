package cmd

import (
	"slices"
	"time"

	"github.com/gpuclaim/gpuclaim/infra/kubectl-gpuclaim/printer"
	"github.com/gpuclaim/gpuclaim/internal/apis/core"
)

// Timeline is the history of a claim or a pod.
type Timeline []TimelineEntry

// TimelineEntry is one line of a timeline.
type TimelineEntry struct {
	At time.Time `json:"at"`
	// Source is claim, pod, launch or event.
	Source  string `json:"source"`
	Reason  string `json:"reason"`
	Message string `json:"message,omitempty"`
}

// addEntry truncates at to seconds, as Kubernetes does, so that entries within one second keep their insertion order.
func (t *Timeline) addEntry(at time.Time, source, reason, message string) {
	*t = append(*t, TimelineEntry{At: at.UTC().Truncate(time.Second), Source: source, Reason: reason, Message: message})
}

func (t *Timeline) addEvent(event *core.Event) {
	at := event.LastTimestamp
	if at.IsZero() {
		at = event.CreationTimestamp
	}
	t.addEntry(at, "event", event.Reason, event.Message)
}

func (t *Timeline) sortByTime() {
	slices.SortStableFunc(*t, func(a, b TimelineEntry) int { return a.At.Compare(b.At) })
}

// Print prints the entries and an empty line.
func (t *Timeline) Print(out *printer.Printer) {
	table := [][]string{{"TIME", "SOURCE", "REASON", "MESSAGE"}}
	for _, entry := range *t {
		table = append(table, []string{core.FormatTimestamp(entry.At), entry.Source, entry.Reason, entry.Message})
	}
	out.PrintTable(table)
	out.PrintLinef("")
}
