package verify

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/runner"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	storeverify "github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/internal/work"
)

// SnapshotOrder is for a page of the images that only snapshots keep. The manager does not know those, so the Job
// reads them from the store and chooses the page. Images are sorted and named by their keys.
type SnapshotOrder struct {
	// Snapshots are newest first.
	Snapshots []Snapshot `json:"snapshots"`
	// Everything stands for the images of all holders, in place of Snapshots and Covered. It is for a replica.
	Everything bool `json:"everything,omitempty"`
	// Covered are the images that have a ClusterImage, and are verified through that.
	Covered []string `json:"covered,omitempty"`
	// After is the end of the last page.
	After string `json:"after,omitempty"`
	// HashFrom is the image at which hashing last ran out of budget. It resumes there, with that one even if it is larger.
	HashFrom string `json:"hashFrom,omitempty"`
	// Hash is false if no image is to be hashed. Budget is the number of bytes that the round has left.
	Hash   bool  `json:"hash,omitempty"`
	Budget int64 `json:"budget,omitempty"`
}

// Snapshot names a ClusterImageExport and its holder.
type Snapshot struct {
	Name   string `json:"name"`
	Holder string `json:"holder"`
}

// SnapshotResult answers a SnapshotOrder.
type SnapshotResult struct {
	// Complete is false if the Job did not get through its page.
	Complete bool `json:"complete"`
	// End is the After of the next page, or empty if there is none.
	End      string `json:"end,omitempty"`
	HashFrom string `json:"hashFrom,omitempty"`

	Present     int32              `json:"present,omitempty"`
	Hashed      int32              `json:"hashed,omitempty"`
	HashedBytes int64              `json:"hashedBytes,omitempty"`
	Damaged     int32              `json:"damaged,omitempty"`
	Unchecked   int32              `json:"unchecked,omitempty"`
	Findings    []v1alpha1.Finding `json:"findings,omitempty"`
}

// Shrink implements work.Shrinker.
func (r *SnapshotResult) Shrink() bool {
	if len(r.Findings) == 0 {
		return false
	}
	r.Findings = r.Findings[:len(r.Findings)-1]
	return true
}

func (r *SnapshotResult) addFinding(snapshot string, verdict work.Verdict, err error) {
	reason := runner.FaultOf(err).Reason
	if verdict == work.Damaged {
		reason = v1alpha1.ReasonSnapshotDamaged
		r.Damaged++
	} else {
		r.Unchecked++
	}
	if len(r.Findings) < v1alpha1.MaxFindings {
		r.Findings = append(r.Findings, v1alpha1.Finding{Name: snapshot, Reason: reason, Message: fmt.Sprintf("%.1000s", err.Error())})
	}
}

// keyOf takes a reference by digest. The key is short, since an order lists thousands.
func keyOf(ref imageref.Ref) string { return layout.Hash(ref.String())[:16] }

// kept is an image of a snapshot.
type kept struct {
	ref      imageref.Ref
	digest   digest.Digest
	snapshot Snapshot
	key      string
	size     int64
	hash     bool
}

func checkSnapshots(ctx context.Context, session *runner.Session, order SnapshotOrder) (work.Report, error) {
	s, err := session.Open(ctx)
	if err != nil {
		return work.Report{}, err
	}
	result := &SnapshotResult{}
	var images []kept
	if !order.Everything {
		images = listKept(ctx, s, order, result)
	} else if images, err = listHeld(ctx, s, order, result); err != nil {
		session.StoreWorks(ctx)
		return work.Report{Failure: runner.FaultOf(err)}, session.StoreFault()
	}
	page := images[:min(len(images), work.MaxVerifyImages)]
	transfer.Each(ctx, page, func(i int, image kept) {
		hold, _ := s.Held(ctx, image.ref, image.digest, image.snapshot.Holder) // checkImage reports a failure
		page[i].size = hold.Size
	})
	page, result.HashFrom = chooseHashed(page, order)
	if len(page) < len(images) {
		result.End = page[len(page)-1].key
	} else if result.HashFrom == order.HashFrom && order.HashFrom > order.After {
		result.HashFrom = "" // hashing was to resume, but no image is left from there on
	}
	checkKept(ctx, session, s, page, result)
	for i, finding := range result.Findings {
		if order.Everything && finding.Reason == v1alpha1.ReasonSnapshotDamaged { // most holders are not snapshots
			result.Findings[i].Reason = string(store.Damaged)
		}
	}
	// A store that is down, or was emptied meanwhile, says nothing about a snapshot.
	result.Complete = ctx.Err() == nil && (result.Damaged+result.Unchecked == 0 || session.StoreWorks(ctx))
	return work.Report{StoreID: s.ID(), Result: result}, session.StoreFault()
}

// listKept returns the images after the last page, each with the newest snapshot that has it. The first page also
// reports the snapshots that cannot be read.
func listKept(ctx context.Context, s *store.Store, order SnapshotOrder, result *SnapshotResult) []kept {
	slices.Sort(order.Covered)
	images := map[string]kept{}
	for _, snapshot := range order.Snapshots {
		record, err := snapshots.ReadRecord(ctx, s, layout.SnapshotRecord(snapshot.Holder))
		var listed []snapshots.Image
		if err == nil {
			listed, err = snapshots.Images(ctx, s, record)
		}
		switch {
		case err == nil || order.After != "":
		case store.Lacks(err):
			result.addFinding(snapshot.Name, work.Damaged, fmt.Errorf("its list of images is missing or damaged: %w", err))
		default:
			result.addFinding(snapshot.Name, work.Unreadable, err)
		}
		for _, image := range listed {
			for _, ref := range image.Held() {
				key := keyOf(ref)
				_, covered := slices.BinarySearch(order.Covered, key)
				if _, known := images[key]; !known && !covered && key > order.After {
					images[key] = kept{ref: ref, digest: ref.Digest, snapshot: snapshot, key: key}
				}
			}
		}
	}
	return slices.SortedFunc(maps.Values(images), func(a, b kept) int { return cmp.Compare(a.key, b.key) })
}

// chooseHashed marks the images to hash, and cuts the page where those get too large for one Job. It also returns
// the next HashFrom, which is empty as long as hashing keeps up with the pages.
func chooseHashed(page []kept, order SnapshotOrder) (_ []kept, hashFrom string) {
	hashFrom = order.HashFrom
	if !order.Hash || hashFrom != "" && hashFrom <= order.After { // an earlier page has spent the budget
		return page, hashFrom
	}
	var size int64
	for i, image := range page {
		if image.key < hashFrom {
			continue
		}
		switch resumes := hashFrom != ""; {
		case !resumes && size+image.size > order.Budget:
			return page, image.key
		case size > 0 && size+image.size > maxPageBytes:
			return page[:i], ""
		}
		page[i].hash = true
		size += image.size
		hashFrom = ""
	}
	return page, hashFrom
}

// checkKept hashes first, so that the other images find the damage marks of the blobs that they share.
func checkKept(ctx context.Context, session *runner.Session, s *store.Store, page []kept, result *SnapshotResult) {
	var mutex sync.Mutex
	for _, depth := range []storeverify.Depth{storeverify.Content, storeverify.Presence} {
		verifier := storeverify.New(s, depth)
		images := slices.DeleteFunc(slices.Clone(page), func(image kept) bool { return image.hash != (depth == storeverify.Content) })
		transfer.Each(ctx, images, func(_ int, image kept) {
			verdict, err := checkImage(ctx, s, verifier, Image{Reference: image.ref.String(), Digest: image.digest.String()}, image.snapshot.Holder)
			mutex.Lock()
			defer mutex.Unlock()
			if verdict != work.Sound {
				session.Log.Printf("%q: %v", image.ref, err)
				result.addFinding(image.snapshot.Name, verdict, fmt.Errorf("%s: %w", image.ref, err))
				return
			}
			result.Present++
			if image.hash {
				result.Hashed++
			}
		})
		if depth == storeverify.Content {
			result.HashedBytes = verifier.Hashed()
		}
	}
}
