package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/imagevault/imagevault/internal/coverage"
)

// date says when something last happened, or why that cannot be said.
type date struct {
	Title string
	Tone  tone
	// At is zero if Value is no time.
	At            time.Time
	Value, Detail string
}

func dateAt(at, now time.Time, tone tone, detail string) date {
	value := "Just now"
	if now.Sub(at) >= time.Minute {
		value = humanize.RelTime(at, now, "earlier", "")
	}
	return date{Tone: tone, At: at, Value: value, Detail: detail}
}

// datesOf gives the store that is worst off, so that one good store cannot hide another.
func datesOf(d *coverage.Details) []date {
	var verifications, replications []date
	for _, store := range d.Stores {
		if store.ReplicaOf != "" {
			replications = append(replications, named(store, replicationOf(store, d.ReadAt)))
		}
		// A replica with nothing to report yet must not hide its source's date.
		if verified := verificationOf(store, d.ReadAt); store.ReplicaOf == "" || verified.Tone != neutral {
			verifications = append(verifications, named(store, verified))
		}
	}
	return []date{
		worst("Last verification", verifications, date{Tone: warning, Value: "Never", Detail: "There is no store to verify."}),
		worst("Last snapshot", nil, snapshotOf(d)),
		worst("Last replication", replications, date{Tone: neutral, Value: "Never", Detail: "No store has a replica."}),
	}
}

func named(store coverage.Store, d date) date {
	d.Detail = fmt.Sprintf("Store %s · %s", store.Name, d.Detail)
	return d
}

func worst(title string, dates []date, otherwise date) date {
	found := otherwise
	if len(dates) > 0 {
		order := []tone{bad, warning, neutral, good}
		found = slices.MinFunc(dates, func(a, b date) int {
			return cmp.Or(cmp.Compare(slices.Index(order, a.Tone), slices.Index(order, b.Tone)), a.At.Compare(b.At))
		})
	}
	found.Title = title
	return found
}

func verificationOf(store coverage.Store, now time.Time) date {
	round := store.Verification
	if round == nil || round.FinishedAt == nil {
		if store.VerificationOverdue {
			return date{Tone: warning, Value: "Never", Detail: "The first verification is overdue."}
		}
		return date{Tone: neutral, Value: "Never", Detail: "No verification has finished yet."}
	}
	d := dateAt(round.FinishedAt.Time, now, warning, "")
	switch {
	case round.Damaged > 0:
		d.Tone = bad
		d.Detail = fmt.Sprintf("Damage was found in %s.", plural(int(round.Damaged), "image"))
	case round.Unchecked > 0:
		d.Detail = fmt.Sprintf("%s could not be checked.", plural(int(round.Unchecked), "image"))
	case store.VerificationOverdue:
		d.Detail = "The next verification is overdue."
	case round.Present == 0:
		d.Tone = neutral
		d.Detail = "There was no image to check."
	default:
		d.Tone = good
		d.Detail = fmt.Sprintf("%s complete, %s read back.", plural(int(round.Present), "image"), number(int(round.Hashed)))
	}
	return d
}

func replicationOf(store coverage.Store, now time.Time) date {
	switch {
	case store.SyncedAt.IsZero():
		return date{Tone: warning, Value: "Never", Detail: fmt.Sprintf("It has no complete copy of store %s yet.", store.ReplicaOf)}
	case !store.Ready:
		return dateAt(store.SyncedAt, now, warning, "It is not ready, so its copy may be out of reach.")
	case !store.CaughtUp:
		return dateAt(store.SyncedAt, now, warning, fmt.Sprintf("It may lack what store %s has added since.", store.ReplicaOf))
	}
	return dateAt(store.SyncedAt, now, good, fmt.Sprintf("It had caught up with store %s.", store.ReplicaOf))
}

func snapshotOf(details *coverage.Details) date {
	snapshots, last, now := details.Snapshots, details.Snapshots.Last, details.ReadAt
	switch {
	case snapshots.Err != nil:
		return date{Tone: warning, Value: "Not readable", Detail: snapshots.Err.Error()}
	case last == nil && len(snapshots.Problems) > 0:
		return date{Tone: warning, Value: "Never", Detail: "A schedule is not ready."}
	case last == nil:
		return date{Tone: neutral, Value: "Never", Detail: "The cluster has no record of a complete snapshot."}
	}
	d := dateAt(last.CompletedAt, now, neutral, fmt.Sprintf("Snapshot %s, in store %s", last.Name, last.Store))
	switch {
	case slices.ContainsFunc(details.DamagedSnapshots, func(each coverage.DamagedSnapshot) bool { return each.Snapshot == last.Name }):
		d.Tone = bad
		d.Detail += ", was found damaged."
	case len(snapshots.Problems) > 0:
		d.Tone = warning
		d.Detail += ". A schedule is not ready."
	case last.Gone:
		d.Detail += ", has lost its ClusterImageExport, and may be deleted."
	case last.Partial:
		d.Detail += ", selects only some namespaces or images."
	case now.Sub(last.CompletedAt) > 31*24*time.Hour:
		d.Detail += ", is over a month old."
	default:
		d.Tone = good
		d.Detail += ", was complete."
	}
	return d
}
