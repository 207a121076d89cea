package imagestate_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

var (
	now = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	tag = imageref.Ref{Host: "registry.test", Path: "app", Tag: "v1"}

	first, second, third = digest.FromString("first"), digest.FromString("second"), digest.FromString("third")
)

func readyStore(id string) *v1alpha1.ImageStore {
	store := &v1alpha1.ImageStore{Status: v1alpha1.ImageStoreStatus{ID: id}}
	kube.SetReady(&store.Status.Conditions, 1, metav1.ConditionTrue, "Probed", "", time.Now())
	return store
}

// event is something that happens to an image.
type event func(*v1alpha1.ClusterImage)

// after returns a new image of the tag once the events have happened to it.
func after(events ...event) *v1alpha1.ClusterImage {
	image := &v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{UID: "original", CreationTimestamp: metav1.NewTime(now)},
		Spec:       v1alpha1.ClusterImageSpec{Image: tag.String(), Store: "default"},
		Status:     v1alpha1.ClusterImageStatus{Phase: v1alpha1.PhasePending},
	}
	all(events...)(image)
	return image
}

func all(events ...event) event {
	return func(image *v1alpha1.ClusterImage) {
		for _, happen := range events {
			happen(image)
		}
	}
}

func times(n int, repeated event) event { return all(slices.Repeat([]event{repeated}, n)...) }

func claimed(image *v1alpha1.ClusterImage) {
	imagestate.Claimed(image, readyStore("store"), "job", "", now)
}

func answered(answer work.Answer) event {
	return all(claimed, func(image *v1alpha1.ClusterImage) { imagestate.Answered(image, answer, "store", now) })
}

func exported(d digest.Digest) event { return answered(work.Answer{Digest: d.String()}) }

func failed(reason string) event { return answered(work.Answer{Fault: &work.Fault{Reason: reason}}) }

func storeSeen(store *v1alpha1.ImageStore) event {
	return func(image *v1alpha1.ClusterImage) { imagestate.StoreSeen(image, store, time.Time{}, now) }
}

func used(uses ...imagestate.Use) event {
	return func(image *v1alpha1.ClusterImage) { imagestate.Used(image, uses, now) }
}

// run is a container of a pod that is some minutes old.
func run(d digest.Digest, minutesAgo int) imagestate.Use {
	return imagestate.Use{Observation: imagestate.Observation{Started: true, Digest: d, Since: now.Add(-time.Duration(minutesAgo) * time.Minute)}}
}

func requested(image *v1alpha1.ClusterImage) {
	image.Annotations = map[string]string{v1alpha1.AnnotationRequestedAt: image.Status.HandledRequest + "again"}
}

func restored(image *v1alpha1.ClusterImage) { image.UID = "restored" }

func damaged(image *v1alpha1.ClusterImage) { imagestate.Damaged(image, "a layer is missing", now) }

func unanswered(image *v1alpha1.ClusterImage) { imagestate.Unanswered(image, now) }

func TestTransitions(t *testing.T) {
	const pending, exporting, done, failure = v1alpha1.PhasePending, v1alpha1.PhaseExporting, v1alpha1.PhaseExported, v1alpha1.PhaseFailed
	lostSignature := answered(work.Answer{Digest: first.String(), Fault: &work.Fault{Reason: work.AttachmentFailed}})
	withPlatforms := func(platforms ...v1alpha1.Platform) *v1alpha1.ImageStore {
		store := readyStore("store")
		store.Spec.Platforms = platforms
		return store
	}
	chose := func(platforms ...v1alpha1.Platform) event {
		return func(image *v1alpha1.ClusterImage) { image.Status.ChosenPlatforms = platforms }
	}
	byEarlierRelease := func(age time.Duration) event {
		return func(image *v1alpha1.ClusterImage) {
			image.Status.ExportedUID = ""
			image.Status.ExportedAt = &metav1.Time{Time: now.Add(-age)}
		}
	}
	for name, c := range map[string]struct {
		events   event
		phase    v1alpha1.Phase
		reason   string
		attempts int32
		queued   bool
	}{
		"new":                   {storeSeen(readyStore("store")), pending, "Pending", 0, true},
		"with no store":         {storeSeen(nil), pending, "StoreNotFound", 0, true},
		"claimed":               {claimed, exporting, "Exporting", 0, true},
		"its Job is gone":       {all(claimed, unanswered), pending, "Pending", 0, true},
		"exported":              {exported(first), done, "Exported", 0, false},
		"failed twice":          {times(2, failed("NotFound")), failure, "NotFound", 2, true},
		"failed, and retried":   {all(failed("NotFound"), claimed), failure, "NotFound", 1, true},
		"failed for good":       {answered(work.Answer{Fault: &work.Fault{Reason: "TooLarge", Final: true}}), failure, "TooLarge", 1, false},
		"exported after all":    {all(failed("NotFound"), exported(first)), done, "Exported", 0, false},
		"a refresh fails":       {all(exported(first), failed("Unreachable")), done, "RefreshFailed", 1, true},
		"a refresh has no Job":  {all(exported(first), claimed, unanswered), done, "Exported", 0, true},
		"a signature is lost":   {times(11, lostSignature), done, "AttachmentFailed", 11, true},
		"and is given up":       {times(12, lostSignature), done, "AttachmentFailed", 12, false},
		"damaged":               {all(exported(first), damaged), pending, "Damaged", 0, true},
		"the repair fails":      {all(exported(first), damaged, failed("Unreachable")), failure, "RepairFailed", 1, true},
		"nothing can repair it": {all(exported(first), damaged, failed("NotFound")), failure, "OnlyCopyDamaged", 1, true},
		"the store is replaced": {all(exported(first), storeSeen(readyStore("other"))), pending, "Pending", 0, true},
		"a platform is added":   {all(exported(first), chose("linux/amd64"), storeSeen(withPlatforms())), done, "Exported", 0, true},
		"a platform is dropped": {all(exported(first), chose("linux/amd64", "linux/arm64"), storeSeen(withPlatforms("linux/amd64"))), done, "Exported", 0, false},
		"all were stored":       {all(exported(first), storeSeen(withPlatforms("linux/amd64"))), done, "Exported", 0, false},
		"another digest runs":   {all(exported(first), used(run(second, 1))), done, "Exported", 0, true},
		"an older pod's digest": {all(used(run(second, 1), run(first, 2)), exported(second), used(run(first, 2))), done, "Exported", 0, false},

		"restored":                         {all(exported(first), restored, storeSeen(readyStore("store"))), pending, "Restored", 0, true},
		"restored, and not in the store":   {all(exported(first), restored, failed("NotFound")), failure, "NotFound", 1, true},
		"restored, and checked":            {all(exported(first), restored, exported(first), storeSeen(readyStore("store"))), done, "Exported", 0, false},
		"written by an earlier release":    {all(exported(first), byEarlierRelease(0), storeSeen(readyStore("store"))), done, "Exported", 0, false},
		"restored from an earlier release": {all(exported(first), byEarlierRelease(time.Second), storeSeen(readyStore("store"))), pending, "Restored", 0, true},

		"released": {all(exported(first), func(image *v1alpha1.ClusterImage) { imagestate.Releasing(image, "job", time.Hour, now) }), pending, "Releasing", 0, true},
	} {
		image := after(c.events)
		ready := kube.Ready(image.Status.Conditions)
		assert.Equal(t, []any{c.phase, c.reason, c.attempts, c.queued}, []any{image.Status.Phase, ready.Reason, image.Status.Attempts, imagestate.Queued(image)}, name)
		assert.Equal(t, c.phase == done, ready.Status == metav1.ConditionTrue, name)
		assert.Equal(t, c.phase == done, imagestate.Exported(image, readyStore("store")), name)
	}
}

func TestRestoredStatusIsNotBelievedBeforeAnyoneHasCorrectedIt(t *testing.T) {
	require.False(t, imagestate.Exported(after(exported(first), restored), readyStore("store")))
}

func TestWhatAJobIsToldToStore(t *testing.T) {
	awaited := used(imagestate.Use{Request: imagestate.Request{Awaited: true}})
	notStarted := run(second, 1)
	notStarted.Started = false
	for name, c := range map[string]struct {
		events event
		want   work.Image
	}{
		"a new or lost status":          {all(), work.Image{Keep: work.KeepAny}},
		"with an old request":           {requested, work.Image{Keep: work.KeepAny}},
		"for a pod that is held back":   {awaited, work.Image{Keep: work.KeepOwn}},
		"with a pod that runs":          {used(run(first, 1)), work.Image{Digest: first.String(), Running: true, Keep: work.KeepOwn, KeepAfter: now.Unix() - 60}},
		"a repair":                      {all(exported(first), damaged), work.Image{Digest: first.String()}},
		"a replaced store":              {all(exported(first), storeSeen(readyStore("other"))), work.Image{Digest: first.String()}},
		"a restored status":             {all(exported(first), used(run(second, 1)), restored), work.Image{Digest: first.String(), Keep: work.KeepAny}},
		"a request":                     {all(exported(first), requested), work.Image{}},
		"another digest runs":           {all(exported(first), used(run(second, 1))), work.Image{Digest: second.String(), Running: true}},
		"it may be the earlier image's": {all(exported(first), used(notStarted)), work.Image{Digest: first.String()}},
		"the registry was away":         {all(used(run(first, 1)), failed("Unreachable")), work.Image{Digest: first.String(), Running: true, Keep: work.KeepOwn, KeepAfter: now.Unix() - 60}},
		"what ran cannot be copied":     {all(used(run(first, 1)), failed("NotFound")), work.Image{Keep: work.KeepAny}},
	} {
		c.want.Reference = tag.String()
		assert.Equal(t, c.want, imagestate.Order(after(c.events, claimed), tag, now), name)
	}
}

func TestEveryDigestThatATagLeavesIsNamed(t *testing.T) {
	foreign := run(first, 3)
	foreign.ReportedAs = "other.test/app@" + first.String()
	for name, c := range map[string]struct {
		before, change event
		want           digest.Digest
	}{
		"the first export has what runs": {used(run(first, 3)), exported(first), ""},
		"it has a twin":                  {used(run(first, 3)), exported(second), first},
		"it fails":                       {used(run(first, 3)), failed("NotFound"), first},
		"a newer pod comes first":        {used(run(first, 3)), used(run(second, 2)), first},
		"of another repository":          {used(foreign), used(run(second, 2)), ""},
		"the stored tag is yet to move":  {exported(first), used(run(second, 2)), ""},
		"the stored tag moves":           {all(exported(first), used(run(third, 1))), exported(third), first},
	} {
		assert.Equal(t, c.want, imagestate.Left(after(c.before), after(c.before, c.change), tag), name)
	}
}

func TestOtherNamesOfADigest(t *testing.T) {
	other, byDigest := imageref.Ref{Host: tag.Host, Path: tag.Path, Tag: "v2"}, tag.At(first)
	record := func(ref imageref.Ref, ranAs ...imageref.Ref) v1alpha1.ClusterImage {
		image := v1alpha1.ClusterImage{Spec: v1alpha1.ClusterImageSpec{Image: ref.String()}}
		for _, name := range ranAs {
			imagestate.RanAs(&image, name)
			imagestate.Used(&image, nil, now)
		}
		return image
	}
	for name, c := range map[string]struct {
		related v1alpha1.ClusterImage
		want    string
	}{
		"the tag itself":            {record(tag), ""},
		"another tag":               {record(other), other.String()},
		"it ran under this tag":     {record(byDigest, tag, tag), ""},
		"and under another":         {record(byDigest, tag, other), byDigest.String()},
		"a pod named it before":     {record(byDigest, byDigest, tag), byDigest.String()},
		"a pod named it afterwards": {record(byDigest, tag, byDigest), byDigest.String()},
	} {
		assert.Equal(t, c.want, imagestate.OtherName(tag, []v1alpha1.ClusterImage{c.related}), name)
	}
}

func TestRetriesBackOff(t *testing.T) {
	for attempts, want := range map[int32]time.Duration{1: 10 * time.Second, 2: 20 * time.Second, 6: 320 * time.Second, 10: time.Hour, 1000: time.Hour} {
		assert.Equal(t, want, imagestate.RetryDelay(attempts))
	}
}

func TestLastCopy(t *testing.T) {
	checked := func(verdict work.Verdict, job string) event {
		return func(image *v1alpha1.ClusterImage) { imagestate.SourceChecked(image, verdict, nil, job, now) }
	}
	silent := func(job string) event { return checked(work.SourceSilent, job) }
	for name, c := range map[string]struct {
		events event
		want   bool
	}{
		"the registry lacks it":       {checked(work.SourceLacks, "a"), true},
		"and has it again":            {all(checked(work.SourceLacks, "a"), checked(work.SourceHas, "b")), false},
		"three checks get no answer":  {all(silent("a"), silent("b"), silent("c")), true},
		"one of them is read twice":   {all(silent("a"), silent("b"), silent("b")), false},
		"an export had to do without": {answered(work.Answer{Digest: first.String(), Fault: &work.Fault{Reason: work.NotFound}}), true},
	} {
		assert.Equal(t, c.want, after(exported(first), c.events).LastCopy(), name)
	}
}

func TestDisuseIsSavedInLargeStepsAndEndsWithAnyUse(t *testing.T) {
	const lifetime = 8 * time.Hour
	image := after(exported(first))
	require.Zero(t, imagestate.Unused(image, 0, lifetime, now))
	require.Equal(t, time.Minute, imagestate.Unused(image, time.Minute, lifetime, now))
	require.Zero(t, imagestate.Unused(image, lifetime-time.Minute, lifetime, now))
	require.False(t, imagestate.Expired(image))
	imagestate.Unused(image, time.Minute, lifetime, now)
	require.True(t, imagestate.Expired(image))
	imagestate.Used(image, nil, now)
	require.False(t, imagestate.Expired(image))
}

func TestNoNamespaceCrowdsOutAnothersSecrets(t *testing.T) {
	using := func(namespace string, secrets int) (use imagestate.Use) {
		use.Namespace = namespace
		for n := range secrets {
			use.PullSecrets = append(use.PullSecrets, fmt.Sprint("secret-", n))
		}
		return use
	}
	many := func(namespaces, secrets int) (uses []imagestate.Use) {
		for n := range namespaces {
			uses = append(uses, using(fmt.Sprint("a-", n), secrets))
		}
		return uses
	}
	runs, newest := using("z", 1), using("z", 1)
	runs.Started = true
	newest.Since = now
	for name, c := range map[string]struct {
		uses []imagestate.Use
		want int
	}{
		"one greedy namespace":    {append(many(1, 100), using("z", 1)), 16},
		"forty namespaces":        {append(many(40, 1), using("z", 1)), 41},
		"too many, but it runs":   {append(many(300, 2), runs), 256},
		"too many, but it is new": {append(many(300, 2), newest), 256},
	} {
		secrets := imagestate.PullSecrets(c.uses)
		assert.Len(t, secrets, c.want, name)
		assert.Contains(t, secrets, v1alpha1.SecretReference{Namespace: "z", Name: "secret-0"}, name)
	}
}

func TestDisplaySizeIsFilledInOnlyBesideAnotherChange(t *testing.T) {
	image := after(claimed)
	imagestate.Answered(image, work.Answer{Digest: first.String(), Size: 1153434}, "store", now)
	assert.Equal(t, "1.1 MiB", image.Status.DisplaySize)

	imagestate.Covers(image, now)
	image.Status.DisplaySize = "" // as an earlier version or CRD leaves it
	imagestate.Covers(image, now)
	assert.Empty(t, image.Status.DisplaySize)
	imagestate.Covers(image, now.Add(v1alpha1.UsageInterval))
	assert.Equal(t, "1.1 MiB", image.Status.DisplaySize)
}
