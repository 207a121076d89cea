package replica_test

import (
	"context"
	"io"
	"log"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend"
	"github.com/imagevault/imagevault/internal/backend/backendtest"
	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/replica"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/store/snapshots"
	"github.com/imagevault/imagevault/internal/store/verify"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

var upstream = lab.Shared(lab.StartRegistry)

func TestMain(m *testing.M) { lab.Main(m) }

// counted notes the keys that are read and written.
type counted struct {
	backend.Backend
	mutex         sync.Mutex
	reads, writes []string
}

func (c *counted) note(keys *[]string, key string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	*keys = append(*keys, key)
}

func (c *counted) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	c.note(&c.reads, key)
	return c.Backend.Get(ctx, key)
}

func (c *counted) Size(ctx context.Context, key string) (int64, error) {
	c.note(&c.reads, key)
	return c.Backend.Size(ctx, key)
}

func (c *counted) Put(ctx context.Context, key string, data []byte) error {
	c.note(&c.writes, key)
	return c.Backend.Put(ctx, key, data)
}

// pair is a source and its replica.
type pair struct {
	t        *testing.T
	from, to *counted
}

func newPair(t *testing.T) *pair {
	return &pair{t, &counted{Backend: directory.New(t.TempDir())}, &counted{Backend: directory.New(t.TempDir())}}
}

// open opens a store afresh, as each Job does.
func (p *pair) open(b backend.Backend) *store.Store {
	s, err := store.OpenOrCreate(p.t.Context(), b)
	require.NoError(p.t, err)
	return s
}

func (p *pair) ref(name string) imageref.Ref {
	ref, err := imageref.Parse(upstream(p.t).Host + "/" + strings.ToLower(p.t.Name()) + "/" + name)
	require.NoError(p.t, err)
	return ref
}

func (p *pair) exportAs(holder string, ref imageref.Ref) store.Hold {
	client := source.NewClient(distribution.Options{PlainHTTP: func(string) bool { return true }})
	exported, err := (&transfer.Exporter{Source: client, Store: p.open(p.from), Holder: holder}).Export(p.t.Context(), ref, nil)
	require.NoError(p.t, err)
	return exported.Hold
}

// add pushes a new image and exports it to the source.
func (p *pair) add(name string) store.Hold {
	lab.PushImage(p.t, p.ref(name).String())
	return p.exportAs("prod", p.ref(name))
}

func (p *pair) snapshot(name string, of ...store.Hold) snapshots.Snapshot {
	snapshot := snapshots.Snapshot{Name: name, Holder: "snapshot/prod/" + name, Time: time.Now(), Parts: 1}
	var images []snapshots.Image
	for _, hold := range of {
		p.exportAs(snapshot.Holder, hold.Reference.At(hold.Digest))
		images = append(images, snapshots.Image{Reference: hold.Reference, Digest: hold.Digest})
	}
	require.NoError(p.t, snapshots.PutPart(p.t.Context(), p.open(p.from), snapshot, 0, images))
	require.NoError(p.t, snapshots.Finish(p.t.Context(), p.open(p.from), snapshot, len(images)))
	return snapshot
}

func (p *pair) run(pass replica.Pass) replica.Result {
	pass.From, pass.To = p.open(p.from), p.open(p.to)
	pass.Log = log.New(p.t.Output(), "", 0)
	pass.Broken = func(context.Context) error { return nil }
	p.from.reads, p.from.writes, p.to.reads, p.to.writes = nil, nil, nil, nil
	result, err := pass.Run(p.t.Context())
	require.NoError(p.t, err)
	require.Empty(p.t, p.from.writes, "the source is only read")
	return result
}

func (p *pair) sync() replica.Result {
	result := p.run(replica.Pass{})
	require.NoError(p.t, result.FirstFailure)
	return result
}

// expire runs a pass whose retention is over at once.
func (p *pair) expire(keep ...replica.ID) int {
	return p.run(replica.Pass{Retention: &replica.Retention{Keep: keep}}).Released
}

// requireWhole hashes all that the replica's copies of the holds keep.
func (p *pair) requireWhole(holds ...store.Hold) {
	p.t.Helper()
	to := p.open(p.to)
	for _, hold := range holds {
		copied, err := to.HoldAt(p.t.Context(), hold.Key())
		require.NoError(p.t, err)
		require.Equal(p.t, hold, copied)
		require.Zero(p.t, verify.New(to, verify.Content).Verify(p.t.Context(), copied))
	}
}

func (p *pair) snapshotNames() (names []string) {
	listed, err := snapshots.List(p.t.Context(), p.open(p.to))
	require.NoError(p.t, err)
	for _, snapshot := range listed {
		names = append(names, snapshot.Name)
	}
	return names
}

func (p *pair) layerKey(hold store.Hold) string {
	image, err := p.open(p.from).Find(p.t.Context(), hold.Reference.At(hold.Digest))
	require.NoError(p.t, err)
	return layout.Blob(image.Root.Layers()[0].Digest)
}

func (p *pair) empty(prefix string) {
	for _, key := range backendtest.List(p.t, p.from, prefix) {
		require.NoError(p.t, p.from.Delete(p.t.Context(), key))
	}
}

func TestImagesSignaturesAndSnapshotsPassThroughEveryKindOfStore(t *testing.T) {
	p := newPair(t)
	signed := p.add("app:v1")
	lab.PushImage(t, p.ref("app:sha256-"+signed.Digest.Encoded()+".sig").String())
	signed = p.exportAs("prod", signed.Reference)
	require.Len(t, signed.Attachments, 1)
	snapshot := p.snapshot("nightly", signed)
	part := backendtest.Get(t, p.from, layout.SnapshotPart(snapshot.Holder, 0))

	for _, next := range []backend.Backend{
		backendtest.NewS3(t, backendtest.NewGuardedBucket(t)), backendtest.NewAzure(t, backendtest.NewContainer(t)), directory.New(t.TempDir()),
	} {
		p.to = &counted{Backend: next}
		assert.Equal(t, 3, p.sync().Copied)
		assert.Zero(t, p.sync().Copied)
		p.requireWhole(signed)
		assert.Equal(t, []string{"nightly"}, p.snapshotNames())
		assert.Equal(t, part, backendtest.Get(t, p.to, layout.SnapshotPart(snapshot.Holder, 0)))
		p.from = p.to
	}
}

func TestOnlyWhatIsNewIsRead(t *testing.T) {
	p := newPair(t)
	first := p.add("app:v1")
	p.sync()
	costOf := func(add func()) int {
		add()
		p.sync()
		return len(p.from.reads) + len(p.to.reads)
	}
	secondImage := costOf(func() { p.add("app:v2") })
	firstSnapshot := costOf(func() { p.snapshot("first", first) })
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		p.snapshot(name, first, p.add("app:"+name))
	}
	p.sync()

	p.sync()
	assert.Empty(t, p.from.reads)
	assert.Equal(t, []string{layout.ReplicaKey}, p.to.reads)
	assert.Empty(t, p.to.writes)
	assert.Equal(t, secondImage, costOf(func() { p.add("app:v3") }))
	assert.Equal(t, firstSnapshot, costOf(func() { p.snapshot("last", first) }))

	layer := p.layerKey(first)
	lab.PushImage(t, p.ref("app:sha256-"+first.Digest.Encoded()+".sig").String())
	signed := p.exportAs("prod", first.Reference)
	assert.Equal(t, 1, p.sync().Copied, "a hold that was written again is new")
	assert.NotContains(t, p.from.reads, layer)
	p.requireWhole(signed)
}

func TestDamageInTheSourceStopsNothingElseAndIsNeverCopied(t *testing.T) {
	p := newPair(t)
	good, bad, unreadable := p.add("good:v1"), p.add("bad:v1"), p.add("unreadable:v1")
	p.snapshot("whole", good)
	p.snapshot("broken", good, bad)
	layer := p.layerKey(bad)
	content := backendtest.Get(t, p.from, layer)
	require.NoError(t, p.from.Put(t.Context(), layer, make([]byte, len(content))))
	require.NoError(t, p.from.Put(t.Context(), unreadable.Key(), []byte("{")))

	for range 2 {
		assert.Equal(t, 4, p.run(replica.Pass{}).Failed, "two holds on the bad image, its snapshot, and the unreadable hold")
	}
	p.requireWhole(good)
	assert.Equal(t, []string{"whole"}, p.snapshotNames())
	assert.NotContains(t, backendtest.List(t, p.to, layout.BlobsPrefix), layer)

	require.NoError(t, p.from.Put(t.Context(), layer, content))
	unreadable = p.exportAs("prod", unreadable.Reference)
	p.sync()
	p.requireWhole(bad, unreadable)
	assert.Equal(t, []string{"whole", "broken"}, p.snapshotNames())
}

func TestWhatTheReplicaLosesIsCopiedAgain(t *testing.T) {
	p := newPair(t)
	hold := p.add("app:v1")
	snapshot := p.snapshot("nightly", hold)
	p.sync()
	require.NoError(t, p.to.Delete(t.Context(), hold.Key()))
	require.NoError(t, p.to.Delete(t.Context(), layout.SnapshotPart(snapshot.Holder, 0)))
	assert.Equal(t, 2, p.sync().Copied)

	require.NoError(t, p.to.Delete(t.Context(), p.layerKey(hold)))
	p.run(replica.Pass{Recheck: true})
	p.requireWhole(hold)
}

func TestSnapshotThatGaveUpAnImageIsCopiedWithoutIt(t *testing.T) {
	p := newPair(t)
	kept, forgotten := p.add("kept:v1"), p.add("forgotten:v1")
	snapshot := p.snapshot("nightly", kept, forgotten)
	hold := store.Hold{Reference: forgotten.Reference.At(forgotten.Digest), Digest: forgotten.Digest, Holder: snapshot.Holder}
	require.NoError(t, p.open(p.from).Release(t.Context(), hold))
	p.sync()
	assert.Contains(t, backendtest.List(t, p.to, layout.SnapshotsPrefix), layout.SnapshotRelease(snapshot.Holder, hold.ID()))
	assert.Equal(t, []string{"nightly"}, p.snapshotNames())
}

func TestTagNeverMovesBackwards(t *testing.T) {
	p := newPair(t)
	tagged := func() digest.Digest {
		d, err := p.open(p.to).Tagged(t.Context(), p.ref("app:v1"))
		require.NoError(t, err)
		return d
	}
	older := p.add("app:v1")
	p.sync()
	newer := p.add("app:v1")
	p.sync()
	require.Equal(t, newer.Digest, tagged())

	require.NoError(t, p.open(p.from).Release(t.Context(), newer))
	require.NoError(t, p.from.Put(t.Context(), layout.TagLink(older.Reference), []byte(older.Digest)))
	p.run(replica.Pass{Recheck: true})
	assert.Equal(t, newer.Digest, tagged())
	p.requireWhole(older, newer)
}

func TestRetentionReleasesWhatTheSourceLetGo(t *testing.T) {
	p := newPair(t)
	stays, goes, lost := p.add("stays:v1"), p.add("goes:v1"), p.add("lost:v1")
	old, current := p.snapshot("old", goes), p.snapshot("current", stays, lost)
	p.sync()
	require.NoError(t, p.open(p.from).Release(t.Context(), goes))
	require.NoError(t, snapshots.Drop(t.Context(), p.open(p.from), old))
	ofSnapshot := layout.Hold(lost.Reference.At(lost.Digest), lost.Digest, current.Holder)
	require.NoError(t, p.from.Delete(t.Context(), lost.Key()))
	require.NoError(t, p.from.Delete(t.Context(), ofSnapshot))
	p.add("new:v1")
	p.add("new:v2")

	assert.Zero(t, p.sync().Released, "there is no retention")
	assert.Zero(t, p.run(replica.Pass{Retention: &replica.Retention{After: time.Hour}}).Released)
	p.requireWhole(goes)

	assert.Equal(t, 2, p.expire(replica.HoldID(lost.Key())))
	assert.Equal(t, []string{"current"}, p.snapshotNames())
	assert.ElementsMatch(t, append(backendtest.List(t, p.from, layout.HoldsPrefix), lost.Key(), ofSnapshot), backendtest.List(t, p.to, layout.HoldsPrefix))
}

func TestEmptiedSourceReleasesNothing(t *testing.T) {
	for name, prefix := range map[string]string{"records": "imagevault/", "holds": layout.HoldsPrefix} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			holds := []store.Hold{p.add("a:v1"), p.add("b:v1"), p.add("c:v1")}
			p.snapshot("nightly", holds[0])
			p.sync()
			p.empty(prefix)
			if name == "records" {
				p.empty(layout.RegistryPrefix)
			}
			p.add("new:v1")
			assert.Zero(t, p.expire())
			for _, tag := range []string{"a", "b", "c", "d", "e"} {
				p.add("new:" + tag)
			}
			assert.Zero(t, p.expire(), "nor once it has filled up again")
			p.requireWhole(holds...)
			assert.Equal(t, []string{"nightly"}, p.snapshotNames())
		})
	}
}
