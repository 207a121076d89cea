// Package wire spells out version 1 of the order and the report, for every kind of Job at once. Tests play the
// manager or a Job with it, so they fail if a kind's own types drift from what a released version writes.
package wire

import (
	"cmp"
	"context"
	"encoding/json"
	"log"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/task/all"
	"github.com/imagevault/imagevault/internal/task/export"
	"github.com/imagevault/imagevault/internal/work"
)

// Task is a kind of Job.
type Task string

// The kinds of Job.
const (
	Probe          Task = "probe"
	Export         Task = "export"
	CheckPresence  Task = "check"
	CheckContent   Task = "verify"
	Release        Task = "release"
	Prune          Task = "prune"
	CheckSource    Task = "source"
	CheckSnapshots Task = "snapcheck"
	WriteSnapshot  Task = "snapshot"
	DropSnapshot   Task = "drop"
)

// Order has the fields of all orders.
type Order struct {
	Version         int              `json:"version"`
	Task            Task             `json:"task"`
	Store           backend.Location `json:"store"`
	StoreID         string           `json:"storeID,omitempty"`
	Holder          string           `json:"holder"`
	TrustedCA       string           `json:"trustedCA,omitempty"`
	Registries      work.Registries  `json:"registries,omitzero"`
	Platforms       []string         `json:"platforms,omitempty"`
	Images          []Image          `json:"images,omitempty"`
	DeadlineSeconds int64            `json:"deadlineSeconds,omitempty"`
	Everything      bool             `json:"everything,omitempty"`
	Full            bool             `json:"full,omitempty"`
	Snapshot        *Snapshot        `json:"snapshot,omitempty"`
}

// Image has the fields of an image in any order.
type Image struct {
	Reference        string               `json:"reference"`
	Digest           string               `json:"digest,omitempty"`
	Running          bool                 `json:"running,omitempty"`
	OtherName        string               `json:"otherName,omitempty"`
	Foreign          string               `json:"foreign,omitempty"`
	Keep             work.Keep            `json:"keep,omitempty"`
	KeepAfter        int64                `json:"keepAfter,omitempty"`
	Namespaces       []string             `json:"namespaces,omitempty"`
	Workloads        []snapshots.Workload `json:"workloads,omitempty"`
	OmittedWorkloads int                  `json:"omittedWorkloads,omitempty"`
	Credentials      []work.Credential    `json:"logins,omitempty"`
	LoginID          string               `json:"loginID,omitempty"`
}

// Snapshot describes the snapshot of an order.
type Snapshot struct {
	Name     string `json:"name"`
	Holder   string `json:"holder"`
	Time     int64  `json:"time"`
	Part     int    `json:"part"`
	Parts    int    `json:"parts"`
	Desired  int    `json:"desired"`
	Archives string `json:"archives,omitempty"`

	Schedule      string                   `json:"schedule,omitempty"`
	Scope         *snapshots.Scope         `json:"scope,omitempty"`
	MissingImages []snapshots.MissingImage `json:"missingImages,omitempty"`
}

// Report has the fields of all reports.
type Report struct {
	Version      int                `json:"version"`
	StoreID      string             `json:"storeID,omitempty"`
	Fault        *work.Fault        `json:"fault,omitempty"`
	Failure      *work.Fault        `json:"failure,omitempty"`
	FreedBytes   int64              `json:"freedBytes,omitempty"`
	Pause        *work.Pause        `json:"pause,omitempty"`
	MovedBytes   int64              `json:"movedBytes,omitempty"`
	SavedBytes   int64              `json:"savedBytes,omitempty"`
	Verification *work.Verification `json:"verification,omitempty"`
	Answers      []work.Answer      `json:"answers,omitempty"`
}

// VerdictOn returns the verdict on the image at an index of the order.
func (r Report) VerdictOn(index int) work.Verdict {
	return (&work.Findings{Verification: *cmp.Or(r.Verification, &work.Verification{})}).VerdictOn(index)
}

// Encode uses the manager's encoder.
func (o Order) Encode() ([]byte, error) {
	o.Version = work.Version
	return work.Order{Details: o}.Encode()
}

// Encode uses the Jobs' encoder, and shrinks the answers as an export Job does.
func (r Report) Encode() ([]byte, error) {
	result := &struct {
		export.Result
		FreedBytes   int64              `json:"freedBytes,omitempty"`
		Verification *work.Verification `json:"verification,omitempty"`
	}{export.Result{MovedBytes: r.MovedBytes, SavedBytes: r.SavedBytes, Answers: slices.Clone(r.Answers)}, r.FreedBytes, r.Verification}
	return work.Report{StoreID: r.StoreID, Fault: r.Fault, Failure: r.Failure, Pause: r.Pause, Result: result}.Encode()
}

// DecodeOrder reads an order of any kind.
func DecodeOrder(data []byte) (order Order, err error) {
	if _, err = work.DecodeOrder(data); err == nil {
		err = json.Unmarshal(data, &order)
	}
	return order, err
}

// DecodeReport reads a report of any kind.
func DecodeReport(data []byte) (report Report, err error) {
	if _, err = work.DecodeReport(data); err == nil {
		err = json.Unmarshal(data, &report)
	}
	return report, err
}

// Run carries out an order with the real Job code, and returns the report as the manager would read it.
func Run(ctx context.Context, t testing.TB, order []byte, logger *log.Logger) Report {
	t.Helper()
	encoded, err := all.Run(ctx, order, logger).Encode()
	assert.NoError(t, err)
	report, err := DecodeReport(encoded)
	assert.NoError(t, err)
	report.Version = 0 // DecodeReport has checked it
	return report
}
