package transfer_test

import (
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

func (v *vault) exportPlatforms(t *testing.T, holder, image string, platforms ...string) transfer.Exported {
	t.Helper()
	exporter := v.exporter(holder)
	exporter.Platforms = platforms
	exported, err := exporter.Export(t.Context(), parse(t, image), nil)
	require.NoError(t, err)
	return exported
}

func TestPartialIndexIsServedAndItsRefusalExplained(t *testing.T) {
	repository, index := upstream(t).Host+"/partial", lab.RandomIndex(t, "linux/amd64", "linux/arm64")
	top, children := lab.Push(t, repository+":v1", index), childrenOf(t, index)
	signature := pushArtifact(t, repository, cosignTag(children[0], "sig"), nil)
	pushArtifact(t, repository, cosignTag(children[1], "sig"), nil)
	v := directoryVault(t)

	exported := v.exportPlatforms(t, "prod", repository+":v1", "linux/amd64", "linux/s390x")
	assert.Equal(t, []string{"linux/amd64"}, exported.Platforms)
	assert.Equal(t, []digest.Digest{digest.Digest(children[1])}, exported.Omitted)
	assert.Len(t, exported.Attachments, 1)
	assertReachesAllThatWasWritten(t, v, exported.Hold)
	stored := "/" + layout.Repository(exported.Reference)
	served := v.serve().Host + stored
	assert.Equal(t, top, describe(t, served+":v1").Digest.String())
	assert.Equal(t, children[0], lab.Pull(t, served+"@"+children[0]))

	restorer, back := v.restorer(t, upstream(t).Host), upstream(t).Host+"/back"+stored
	_, err := restorer.Restore(t.Context(), exported.Reference)
	assert.Equal(t, transfer.PartialIndex, fault.ReasonOf(err))
	assert.ErrorContains(t, err, back+"@"+children[0]+" for linux/amd64")
	assert.Equal(t, children[0], lab.Pull(t, back+"@"+children[0]))
	assert.Equal(t, signature, pullArtifact(t, back+":"+cosignTag(children[0], "sig")))

	v.export(t, repository+":v1")
	_, err = restorer.Restore(t.Context(), exported.Reference)
	require.NoError(t, err)
	assert.Equal(t, top, lab.Pull(t, back+":v1"))
}

func TestPartialIndexIsRestoredWhereTheRegistryHasTheRest(t *testing.T) {
	image, index := upstream(t).Host+"/rest:v1", lab.RandomIndex(t, "linux/amd64", "linux/arm64")
	top, v := lab.Push(t, image, index), directoryVault(t)
	ref := v.exportPlatforms(t, "prod", image, "linux/amd64").Reference
	back := upstream(t).Host + "/back/" + layout.Repository(ref)
	lab.Push(t, back+":other", index)

	_, err := v.restorer(t, upstream(t).Host).Restore(t.Context(), ref)
	require.NoError(t, err)
	assert.Equal(t, top, lab.Pull(t, back+":v1"))
}

func TestHoldsOnlyWidenAndFindUnitesThem(t *testing.T) {
	repository, index := upstream(t).Host+"/widen", lab.RandomIndex(t, "linux/amd64", "linux/arm64", "linux/s390x", "linux/riscv64")
	top := lab.Push(t, repository+":v1", index)
	v, children := directoryVault(t), childrenOf(t, index)

	v.exportPlatforms(t, "prod", repository+":v1", "linux/amd64")
	assert.Equal(t, []string{"linux/amd64", "linux/arm64"}, v.exportPlatforms(t, "prod", repository+":v1", "linux/arm64").Platforms)
	assert.Equal(t, []string{"linux/s390x"}, v.exportPlatforms(t, "edge", repository+"@"+top, "linux/s390x").Platforms)

	image, err := v.store.Find(t.Context(), parse(t, repository+":v1"))
	require.NoError(t, err)
	assert.Equal(t, []digest.Digest{digest.Digest(children[3])}, image.Omitted)
	_, err = v.store.Find(t.Context(), parse(t, repository+"@"+children[0]))
	require.NoError(t, err)

	// A released hold leaves its content behind until it is pruned.
	v.exportPlatforms(t, "released", repository+":v1")
	require.NoError(t, v.Put(t.Context(), v.puts.matching("/released.json")[0], nil))
	_, err = v.store.Find(t.Context(), parse(t, repository+"@"+children[3]))
	assert.ErrorIs(t, err, store.ErrNotFound)
}

func TestPartialCopyStandsInOnlyForItsPlatforms(t *testing.T) {
	lab.PushIndex(t, upstream(t).Host+"/lost:v1")
	v, f := directoryVault(t), newFront(t, nil)
	ref := v.exportPlatforms(t, "prod", f.host+"/lost:v1", "linux/amd64").Reference
	f.Close()

	assert.Equal(t, []string{"linux/amd64"}, v.exportPlatforms(t, "twin", ref.String(), "linux/amd64").Platforms)
	assert.Equal(t, []string{"linux/amd64"}, v.exportPlatforms(t, "rebuilt", ref.String()).Platforms)
	exporter := v.exporter("other")
	exporter.Platforms = []string{"linux/arm64"}
	_, err := exporter.Export(t.Context(), ref, nil)
	assert.ErrorContains(t, err, "the stored copy lacks platforms")
}

func TestHoldThatLostAManifestIsNotNarrowedToWhatIsLeft(t *testing.T) {
	index := lab.RandomIndex(t, "linux/amd64", "linux/arm64")
	lab.Push(t, upstream(t).Host+"/maimed:v1", index)
	v, f := directoryVault(t), newFront(t, nil)
	hold := v.export(t, f.host+"/maimed:v1").Hold
	f.Close()
	require.NoError(t, v.Delete(t.Context(), blobKey(digest.Digest(childrenOf(t, index)[1]).Encoded())))

	exporter := v.exporter("prod")
	exporter.Platforms = []string{"linux/amd64"}
	_, err := exporter.ExportAs(t.Context(), hold.Reference, hold.Digest, nil)
	assert.ErrorContains(t, err, "the stored copy is damaged too")
	assert.Empty(t, v.allHolds(t)[0].Omitted)
}
