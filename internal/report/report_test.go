package report

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/coverage"
)

var (
	now       = time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)
	yesterday = now.Add(-25 * time.Hour)
)

func imageOf(name, namespace, workload string, state coverage.State) coverage.Image {
	return coverage.Image{Name: name, Registry: "r.test", State: state, Uses: []coverage.Use{{Namespace: namespace, Workload: workload, Pods: 1, State: state}}}
}

// sound returns a report with nothing wrong.
func sound() Report {
	return Report{Complete: true, Details: &coverage.Details{
		Coverage: &coverage.Coverage{Manager: &coverage.ManagerState{ReadyReplicas: 1}},
		ReadAt:   now,
		Images:   []coverage.Image{imageOf("r.test/web:1", "shop", "Deployment/web", coverage.BackedUp)},
		Stores: []coverage.Store{
			{Name: "default", Ready: true, Verification: &v1alpha1.VerifyRound{FinishedAt: &metav1.Time{Time: yesterday}, Present: 1}},
			{Name: "offsite", Ready: true, ReplicaOf: "default", SyncedAt: yesterday, CaughtUp: true},
		},
		Snapshots: coverage.Snapshots{Last: &coverage.Snapshot{Name: "nightly", CompletedAt: yesterday}},
	}}
}

func TestOnlyWhatWasCheckedLooksGood(t *testing.T) {
	const verification, snapshot, replication = 0, 1, 2
	for _, each := range datesOf(sound().Details) {
		assert.Equal(t, good, each.Tone, each.Title)
	}
	for name, c := range map[string]struct {
		change func(*coverage.Details)
		date   int
		tone   tone
		value  string
	}{
		"never verified":           {func(d *coverage.Details) { d.Stores[0].Verification = nil }, verification, neutral, "Never"},
		"one of two unverified":    {func(d *coverage.Details) { d.Stores = append(d.Stores, coverage.Store{VerificationOverdue: true}) }, verification, warning, "Never"},
		"verification overdue":     {func(d *coverage.Details) { d.Stores[0].VerificationOverdue = true }, verification, warning, "1 day earlier"},
		"replica overdue":          {func(d *coverage.Details) { d.Stores[1].VerificationOverdue = true }, verification, warning, "Never"},
		"damage":                   {func(d *coverage.Details) { d.Stores[0].Verification.Damaged = 1 }, verification, bad, "1 day earlier"},
		"images left unchecked":    {func(d *coverage.Details) { d.Stores[0].Verification.Unchecked = 1 }, verification, warning, "1 day earlier"},
		"nothing to verify":        {func(d *coverage.Details) { d.Stores[0].Verification.Present = 0 }, verification, neutral, "1 day earlier"},
		"no snapshot":              {func(d *coverage.Details) { d.Snapshots.Last = nil }, snapshot, neutral, "Never"},
		"snapshots not readable":   {func(d *coverage.Details) { d.Snapshots.Err = errors.New("forbidden") }, snapshot, warning, "Not readable"},
		"snapshot of a part":       {func(d *coverage.Details) { d.Snapshots.Last.Partial = true }, snapshot, neutral, "1 day earlier"},
		"snapshot's object gone":   {func(d *coverage.Details) { d.Snapshots.Last.Gone = true }, snapshot, neutral, "1 day earlier"},
		"snapshot damaged":         {func(d *coverage.Details) { d.DamagedSnapshots = []coverage.DamagedSnapshot{{Snapshot: "nightly"}} }, snapshot, bad, "1 day earlier"},
		"snapshot old":             {func(d *coverage.Details) { d.Snapshots.Last.CompletedAt = now.AddDate(0, -3, 0) }, snapshot, neutral, "3 months earlier"},
		"schedule failing":         {func(d *coverage.Details) { d.Snapshots.Problems = []string{"failed"} }, snapshot, warning, "1 day earlier"},
		"schedule never succeeded": {func(d *coverage.Details) { d.Snapshots = coverage.Snapshots{Problems: []string{"failed"}} }, snapshot, warning, "Never"},
		"no replica":               {func(d *coverage.Details) { d.Stores = d.Stores[:1] }, replication, neutral, "Never"},
		"never replicated":         {func(d *coverage.Details) { d.Stores[1].SyncedAt = time.Time{} }, replication, warning, "Never"},
		"replica behind":           {func(d *coverage.Details) { d.Stores[1].CaughtUp = false }, replication, warning, "1 day earlier"},
		"replica not ready":        {func(d *coverage.Details) { d.Stores[1].Ready = false }, replication, warning, "1 day earlier"},
	} {
		details := sound().Details
		c.change(details)
		got := datesOf(details)[c.date]
		assert.Equal(t, c.tone, got.Tone, name)
		assert.Equal(t, c.value, got.Value, name)
	}
}

func TestVerdictIsGoodOnlyWithNothingToAdd(t *testing.T) {
	all := coverage.Tally{Images: 2, BackedUp: 2}
	for name, c := range map[string]struct {
		change func(*Report)
		total  coverage.Tally
		tone   tone
		says   string
	}{
		"sound":           {func(*Report) {}, all, good, "Every image in use"},
		"empty":           {func(*Report) {}, coverage.Tally{}, neutral, "No images"},
		"missing":         {func(r *Report) { r.Complete = false }, coverage.Tally{Images: 2, BackedUp: 1, Missing: 1}, bad, "1 of 2 images is not"},
		"--selected-only": {func(*Report) {}, coverage.Tally{Images: 2, NotSelected: 2}, warning, "no policy asks"},
		"held back":       {func(r *Report) { r.HeldBack = []coverage.HeldBackWorkload{{}} }, all, bad, "holding back"},
		"unread":          {func(r *Report) { r.Complete = false }, all, bad, "could not be counted"},
		"forbidden kind":  {func(r *Report) { r.WithoutPods.Unread = []coverage.Unread{{Forbidden: true}} }, all, warning, "needs attention"},
		"store down":      {func(r *Report) { r.UnreadyStores = []coverage.UnreadyStore{{}} }, all, warning, "needs attention"},
		"damage":          {func(r *Report) { r.Stores[0].Verification.Damaged = 1 }, all, warning, "needs attention"},
		"unchecked":       {func(r *Report) { r.Stores[0].Verification.Unchecked = 1 }, all, warning, "needs attention"},
		"replica behind":  {func(r *Report) { r.Stores[1].CaughtUp = false }, all, warning, "needs attention"},
		"replica at work": {func(r *Report) { r.Stores[1].CaughtUp, r.Stores[1].SyncedAt = false, now.Add(-time.Minute) }, all, good, "Every image in use"},
	} {
		report := sound()
		c.change(&report)
		got := verdictOf(report, c.total)
		assert.Equal(t, c.tone, got.Tone, name)
		assert.Contains(t, got.Headline, c.says, name)
	}
}

func TestChartsCountAnImageOnceInEachGroup(t *testing.T) {
	shared := imageOf("r.test/web:1", "shop", "Deployment/web", coverage.BackedUp)
	shared.Uses = append(shared.Uses, coverage.Use{Namespace: "shop", Workload: "CronJob/mail", State: coverage.BackedUp},
		coverage.Use{Namespace: "blog", Workload: "Deployment/web", State: coverage.Missing})
	shared.Copies = []coverage.Copy{{Store: "a", Digest: "1", Size: 100}, {Store: "b", Digest: "1", Size: 100}}
	twin := imageOf("r.test/web:stable", "shop", "Deployment/old", coverage.BackedUp)
	twin.Copies = []coverage.Copy{{Digest: "1", Size: 100}, {Digest: "2", Size: 20}}
	unused := coverage.Image{Registry: "other.test", Copies: []coverage.Copy{{Digest: "3", Size: 5}}}

	total, registries, namespaces := groupsOf([]coverage.Image{shared, twin, unused})
	assert.Equal(t, coverage.Tally{Images: 2, BackedUp: 1, Missing: 1}, total.Tally)
	assert.Len(t, registries, 1)
	assert.Equal(t, map[string]bool{"blog/Deployment/web": true}, registries[0].Exposed)
	assert.Equal(t, coverage.Tally{Images: 1, Missing: 1}, namespaces[0].Tally, "the worst comes first")
	assert.Equal(t, coverage.Tally{Images: 2, BackedUp: 2}, namespaces[1].Tally)
	sizes := sizesOf(namespaces)
	assert.Equal(t, size{"shop", 120, 100}, sizes[0])
	assert.EqualValues(t, 100, sizes[1].Bytes)

	bar := group{Tally: coverage.Tally{Images: 10_000, BackedUp: 9_999, Missing: 1}}.Segments()
	assert.Greater(t, bar[1].Width, 2.0, "one missing image stays visible")
	assert.InDelta(t, 100, bar[1].Start+bar[1].Width, 0.001)
}
