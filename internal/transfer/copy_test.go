package transfer_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

func (v *vault) copyTo(t *testing.T, target *vault, image string) (transfer.Copied, error) {
	return (&transfer.Copier{From: v.store, To: target.store}).Copy(t.Context(), parse(t, image))
}

func (v *vault) mustCopy(t *testing.T, target *vault, image string) transfer.Copied {
	t.Helper()
	copied, err := v.copyTo(t, target, image)
	require.NoError(t, err)
	return copied
}

func (v *vault) allHolds(t *testing.T) []store.Hold {
	t.Helper()
	holds, err := v.store.Holds(t.Context())
	require.NoError(t, err)
	return holds
}

// served is an image's name in a stock registry on the store.
func (v *vault) served(t *testing.T, image string) string {
	return v.serve().Host + "/" + layout.Repository(parse(t, image))
}

func TestCopyBringsHoldsTagsAndSignatures(t *testing.T) {
	onEachBackend(t, func(t *testing.T, target *vault) {
		from, repository := directoryVault(t), upstream(t).Host+"/copied"
		image := repository + ":v1"
		old := lab.PushImage(t, image)
		_, err := from.exporter("staging").Export(t.Context(), parse(t, image), nil)
		require.NoError(t, err)
		current := lab.PushIndex(t, image)
		signature, referrer := pushArtifact(t, repository, cosignTag(current, "sig"), nil), pushReferrer(t, repository, current)
		from.export(t, image)

		assert.EqualValues(t, current, from.mustCopy(t, target, image).Digest)
		assert.Equal(t, from.allHolds(t), target.allHolds(t))
		served := target.served(t, image)
		assert.Equal(t, current, lab.Pull(t, served+":v1"))
		assert.Equal(t, old, lab.Pull(t, served+"@"+old))
		assert.Equal(t, signature, pullArtifact(t, served+":"+cosignTag(current, "sig")))
		assert.Equal(t, []string{referrer}, pullReferrers(t, served, current))

		puts := target.puts.matching()
		first := func(part string) int {
			return slices.IndexFunc(puts, func(key string) bool { return strings.Contains(key, part) })
		}
		assert.IsIncreasing(t, []int{first("/blobs/"), first("/_layers/"), first("/revisions/"), first("/tags/"), first("/holds/")})
		from.mustCopy(t, target, image)
		assert.Equal(t, puts, target.puts.matching(), "a second copy writes nothing")
	})
}

func TestCopyMovesASharedLayerOnce(t *testing.T) {
	from, target := directoryVault(t), directoryVault(t)
	layer, hex := randomLayer(t, 100_000)
	paths := []string{"/twin-a:v1", "/twin-b:v1", "/twin-c:v1"}
	for _, path := range paths {
		pushWith(t, path, layer)
		from.export(t, upstream(t).Host+path)
	}
	copier := &transfer.Copier{From: from.store, To: target.store}
	transfer.Each(t.Context(), from.allHolds(t), func(_ int, hold store.Hold) {
		_, err := copier.Copy(t.Context(), hold.Reference)
		assert.NoError(t, err)
	})
	assert.Len(t, target.puts.matching(hex, "/data"), 1)
	assert.Len(t, target.puts.matching(hex, "/link"), len(paths))
	assert.EqualValues(t, 200_000, copier.Traffic.Saved())
}

func TestCopyMovesATagOnlyForwardInTime(t *testing.T) {
	older, newer, image := directoryVault(t), directoryVault(t), upstream(t).Host+"/overtaken:v1"
	old := lab.PushImage(t, image)
	older.export(t, image)
	current := lab.PushImage(t, image)
	newer.export(t, image)

	assert.True(t, older.mustCopy(t, newer, image).Overtaken)
	assert.False(t, newer.mustCopy(t, older, image).Overtaken)
	for _, v := range []*vault{older, newer} {
		served := v.served(t, image)
		assert.Equal(t, current, lab.Pull(t, served+":v1"))
		assert.Equal(t, old, lab.Pull(t, served+"@"+old))
	}
}

func TestCopyKeepsANewerSignatureUnderAnotherName(t *testing.T) {
	from, target, repository := directoryVault(t), directoryVault(t), upstream(t).Host+"/resigned"
	d := lab.PushImage(t, repository+":v1")
	pushArtifact(t, repository, cosignTag(d, "sig"), nil)
	from.export(t, repository+":v1")
	newer := pushArtifact(t, repository, cosignTag(d, "sig"), nil)
	target.export(t, repository+"@"+d)

	from.mustCopy(t, target, repository+":v1")
	assert.Equal(t, newer, pullArtifact(t, target.served(t, repository)+":"+cosignTag(d, "sig")))
}

func TestCopyNeverNarrowsAHold(t *testing.T) {
	from, target, repository := directoryVault(t), directoryVault(t), upstream(t).Host+"/widened"
	image := repository + ":v1"
	d := lab.Push(t, image, lab.RandomIndex(t, "linux/amd64", "linux/arm64", "linux/s390x"))
	exportSigned := func(v *vault, platform string) (store.Hold, string) {
		signature, exporter := pushArtifact(t, repository, cosignTag(d, "sig"), nil), v.exporter("prod")
		exporter.Platforms = []string{platform}
		exported, err := exporter.Export(t.Context(), parse(t, image), nil)
		require.NoError(t, err)
		return exported.Hold, signature
	}
	_, oldSignature := exportSigned(target, "linux/arm64")
	newer, newSignature := exportSigned(from, "linux/amd64")

	from.mustCopy(t, target, image)
	holds := target.allHolds(t)
	require.Len(t, holds, 1)
	assert.Equal(t, []string{"linux/amd64", "linux/arm64"}, holds[0].Platforms)
	assert.Len(t, holds[0].Omitted, 1)
	assert.True(t, newer.Time.Equal(holds[0].Time))
	found, err := target.store.Find(t.Context(), newer.Reference)
	require.NoError(t, err)
	require.Len(t, found.Attached, 2)
	assert.EqualValues(t, newSignature, found.Attached[0].Digest)
	assert.EqualValues(t, oldSignature, found.Attached[1].Digest)
}

func TestCopySpreadsNoDamage(t *testing.T) {
	from, repository := directoryVault(t), upstream(t).Host+"/spoilt"
	image := repository + ":v1"
	lab.PushImage(t, image)
	from.export(t, image)
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/spoilt:v1", layer)
	proof := pushBlob(t, repository, "application/vnd.example.proof")
	pushArtifact(t, repository, cosignTag(describe(t, image).Digest.String(), "sig"), nil, proof)
	from.export(t, image)

	require.NoError(t, from.Put(t.Context(), from.puts.matching(proof.Digest.Hex, "/data")[0], make([]byte, proof.Size)))
	target := directoryVault(t)
	_, err := from.copyTo(t, target, image)
	assert.Equal(t, transfer.AttachmentFailed, fault.ReasonOf(err))
	assert.Empty(t, target.puts.matching(proof.Digest.Hex))
	assert.Len(t, target.allHolds(t), 2, "a signature does not cost the image")

	require.NoError(t, from.Put(t.Context(), from.puts.matching(hex, "/data")[0], make([]byte, 1000)))
	target = directoryVault(t)
	_, err = from.copyTo(t, target, image)
	assert.Equal(t, store.Damaged, fault.ReasonOf(err))
	assert.Empty(t, target.puts.matching(hex))
	assert.Empty(t, target.allHolds(t), "the tag must not come to mean its earlier digest")
}
