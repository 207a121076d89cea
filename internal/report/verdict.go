package report

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/imagevault/imagevault/internal/coverage"
)

// tone is a class of the page, and the name of the icon that says the same without colour. Only what was checked is good.
type tone string

const (
	good    tone = "good"
	neutral tone = "neutral"
	warning tone = "warning"
	bad     tone = "bad"
)

// maxReplicaLag is that of the alert. Any replica is behind for a moment after each export.
const maxReplicaLag = time.Hour

type verdict struct {
	Tone     tone
	Headline string
	Notes    []string
}

func verdictOf(r Report, total coverage.Tally) verdict {
	notes := notesOf(r.Details)
	v := verdict{Tone: bad, Notes: notes}
	switch lacking := total.Images - total.BackedUp; {
	case lacking > 0:
		v.Headline = fmt.Sprintf("%s of %s %s not backed up", number(lacking), plural(total.Images, "image"), english.PluralWord(lacking, "is", "are"))
		if r.Complete {
			v.Tone = warning
			v.Headline += ", because no policy asks for it"
		}
	case r.HoldsBack():
		v.Headline = "imagevault is holding back workloads"
	case !r.Complete:
		v.Headline = "Some images could not be counted"
	case total.Images == 0:
		v.Tone = neutral
		v.Headline = "No images are in use"
	case len(notes) > 0:
		v.Tone = warning
		v.Headline = "Every image found is backed up, but something needs attention"
	default:
		v.Tone = good
		v.Headline = "Every image in use is backed up"
	}
	return v
}

// notesOf lists what a reader must know besides the counts.
func notesOf(d *coverage.Details) []string {
	notes := coverage.Warnings(d.Coverage)
	add := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	for _, store := range d.Stores {
		if found := verificationOf(store, d.ReadAt); found.Tone == bad || found.Tone == warning {
			add("The verification of ImageStore %s needs attention. %s", store.Name, found.Detail)
		}
		if store.ReplicaOf != "" && !store.CaughtUp && d.ReadAt.Sub(store.SyncedAt) > maxReplicaLag {
			add("ImageStore %s is a replica that is behind. %s", store.Name, replicationOf(store, d.ReadAt).Detail)
		}
	}
	notes = append(notes, d.Snapshots.Problems...)
	for _, held := range d.HeldBack {
		add("%s in %s is held back (%s). %s", held.Workload, held.Namespace, held.Reason, held.Message)
	}
	for _, rescued := range d.Rescued {
		add("%s in %s could not pull %s, and runs the stored copy.", rescued.Workload, rescued.Namespace, rescued.Image)
	}
	for _, open := range d.Bypasses {
		add("A bypass lets images without a backup run in %s. It is due to end on %s. Reason: %s", open.Namespace, moment(open.Expires), open.Reason)
	}
	return notes
}
