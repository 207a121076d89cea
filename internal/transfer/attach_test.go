package transfer_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

func TestAttachmentsAreServedAndRestored(t *testing.T) {
	for kind, host := range map[string]string{"fallback tag": upstream(t).Host, "referrers API": referrersRegistry(t, nil)} {
		t.Run(kind, func(t *testing.T) {
			repository, index := host+"/signed", lab.RandomIndex(t, "linux/amd64", "linux/arm64")
			top, child := lab.Push(t, repository+":v1", index), childrenOf(t, index)[0]
			sbom := pushReferrer(t, repository, top)
			referrers := map[string][]string{
				top: {sbom, pushReferrer(t, repository, top)}, child: {pushReferrer(t, repository, child)}, sbom: {pushReferrer(t, repository, sbom)},
			}
			tags := map[string]string{}
			for _, tag := range []string{cosignTag(top, "sig"), cosignTag(top, "att"), cosignTag(top, "sbom"), cosignTag(child, "sig")} {
				tags[tag] = pushArtifact(t, repository, tag, nil)
			}

			onEachBackend(t, func(t *testing.T, v *vault) {
				exported := v.export(t, repository+"@"+top)
				require.NoError(t, exported.AttachmentError)
				stored := layout.Repository(exported.Reference)
				places := []string{v.serve().Host + "/" + stored}
				for _, target := range []string{lab.StartRegistry(t).Host, referrersRegistry(t, nil)} {
					_, err := v.restorer(t, target).Restore(t.Context(), exported.Reference)
					require.NoError(t, err)
					places = append(places, target+"/back/"+stored)
				}
				for _, place := range places {
					for tag, want := range tags {
						assert.Equal(t, want, pullArtifact(t, place+":"+tag))
					}
					for subject, want := range referrers {
						assert.ElementsMatch(t, want, pullReferrers(t, place, subject), place)
					}
				}
				assertReachesAllThatWasWritten(t, v, exported.Hold)
				alone, err := v.store.Find(t.Context(), parse(t, repository+"@"+child))
				require.NoError(t, err)
				assert.Len(t, alone.Attached, 2, "a child has only its own")
			})
		})
	}
}

func assertReachesAllThatWasWritten(t *testing.T, v *vault, hold store.Hold) {
	t.Helper()
	contents, err := v.store.Reach(t.Context(), hold)
	require.NoError(t, err)
	assert.Len(t, v.puts.matching("/revisions/"), len(contents.Manifests))
	assert.Len(t, v.puts.matching("/_layers/"), len(contents.Blobs))
	assert.Len(t, v.puts.matching("/current/link"), len(contents.Tags))
	assert.Equal(t, hold.Size, contents.Size())
}

func TestRepeatedExportKeepsWhatTheSourceDropped(t *testing.T) {
	repository, v := upstream(t).Host+"/resigned", directoryVault(t)
	top := lab.PushImage(t, repository+":v1")
	tag := cosignTag(top, "sig")
	old, dropped := pushArtifact(t, repository, tag, nil), pushReferrer(t, repository, top)
	v.export(t, repository+":v1")

	require.NoError(t, remote.Delete(reference(t, repository+"@"+describe(t, repository+":"+strings.TrimSuffix(tag, ".sig")).Digest.String())))
	require.NoError(t, remote.Delete(reference(t, repository+"@"+dropped)))
	current, added := pushArtifact(t, repository, tag, nil), pushReferrer(t, repository, top)
	exported := v.export(t, repository+":v1")
	require.NoError(t, exported.AttachmentError)

	puts := len(v.puts.matching())
	assert.Equal(t, exported.Attachments, v.export(t, repository+":v1").Attachments)
	assert.Len(t, v.puts.matching()[puts:], 1, "only the hold")

	_, err := v.restorer(t, upstream(t).Host).Restore(t.Context(), exported.Reference)
	require.NoError(t, err)
	for _, host := range []string{v.serve().Host, upstream(t).Host + "/back"} {
		place := host + "/" + layout.Repository(exported.Reference)
		assert.Equal(t, current, pullArtifact(t, place+":"+tag))
		assert.Equal(t, old, pullArtifact(t, place+"@"+old))
		assert.ElementsMatch(t, []string{dropped, added}, pullReferrers(t, place, top))
	}
}

func TestFailedAttachmentIsReportedAndCostsNothingElse(t *testing.T) {
	var broken atomic.Value
	broken.Store("nothing")
	repository := referrersRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
		hit := strings.Contains(r.URL.Path, broken.Load().(string))
		if hit {
			w.WriteHeader(http.StatusConflict)
		}
		return hit
	}) + "/app"
	top, layer := lab.PushImage(t, repository+":v1"), pushBlob(t, repository, "text/plain")
	pushArtifact(t, repository, cosignTag(top, "sig"), nil, layer)
	pushArtifact(t, repository, cosignTag(top, "att"), nil)
	pushReferrer(t, repository, top)

	for part, kept := range map[string]int{layer.Digest.Hex: 2, ".sig": 2, "/referrers/": 2} {
		broken.Store(part)
		v := directoryVault(t)
		exported := v.export(t, repository+":v1")
		assert.Equal(t, transfer.AttachmentFailed, fault.ReasonOf(exported.AttachmentError), part)
		assert.ErrorContains(t, exported.AttachmentError, "HTTP 409")
		image, err := v.store.Find(t.Context(), exported.Reference)
		require.NoError(t, err)
		assert.Len(t, image.Attached, kept, part)
	}
}

func TestDamagedAttachmentDoesNotCostTheImage(t *testing.T) {
	repository, v := upstream(t).Host+"/smudged", directoryVault(t)
	top, layer := lab.PushImage(t, repository+":v1"), pushBlob(t, repository, "text/plain")
	pushArtifact(t, repository, cosignTag(top, "sig"), nil, layer)
	ref := v.export(t, repository+":v1").Reference
	require.NoError(t, v.Put(t.Context(), v.puts.matching(layer.Digest.Hex, "/data")[0], nil))

	restorer := v.restorer(t, upstream(t).Host)
	_, err := restorer.Restore(t.Context(), ref)
	assert.Equal(t, transfer.AttachmentFailed, fault.ReasonOf(err))
	assert.ErrorContains(t, err, layer.Digest.Hex)
	assert.Equal(t, top, lab.Pull(t, upstream(t).Host+"/back/"+layout.Repository(ref)+":v1"))

	v.export(t, ref.String())
	_, err = restorer.Restore(t.Context(), ref)
	assert.NoError(t, err, "an export repairs it")
}

func TestAnotherHolderAdoptsAttachments(t *testing.T) {
	top := lab.PushImage(t, upstream(t).Host+"/adopted:v1")
	pushReferrer(t, upstream(t).Host+"/adopted", top)
	v, f := directoryVault(t), newFront(t, nil)
	first := v.export(t, f.host+"/adopted:v1")
	f.Close()

	second, err := v.exporter("second").Export(t.Context(), first.Reference, nil)
	require.NoError(t, err)
	assert.Len(t, second.Attachments, 2, "the referrer and its list")
	assert.Equal(t, first.Attachments, second.Attachments)
}

func TestLookUpsRunBesideBlobsAndUseNoQuota(t *testing.T) {
	lab.PushImage(t, upstream(t).Host+"/unsigned:v1")
	var asked, loaded atomic.Int32
	allAsked, loading := make(chan struct{}), make(chan struct{})
	// Each side is answered only once the other is under way.
	f := newFront(t, func(r *http.Response) error {
		var wait chan struct{}
		switch path := r.Request.URL.Path; {
		case strings.Contains(path, "/blobs/"):
			if wait = allAsked; loaded.Add(1) == 1 {
				close(loading)
			}
		case strings.Contains(path, "/sha256-"), strings.Contains(path, "/referrers/"):
			if asked.Add(1) == 5 {
				close(allAsked)
			}
			wait = loading
		default:
			return nil
		}
		for _, event := range []chan struct{}{wait, allAsked} {
			select {
			case <-event:
			case <-r.Request.Context().Done():
			}
		}
		return nil
	})
	exported := directoryVault(t).export(t, f.host+"/unsigned:v1")
	assert.NoError(t, exported.AttachmentError)
	assert.Empty(t, exported.Attachments)
	assert.Equal(t, []string{"GET /v2/unsigned/manifests/v1"}, f.requests.matching("GET", "/manifests/"))
}

func TestReferrersArePagedUpToALimit(t *testing.T) {
	var pages atomic.Pointer[[][]v1.Descriptor]
	var subject atomic.Value
	subject.Store("nothing")
	repository := referrersRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, "/referrers/"+subject.Load().(string)) {
			return false
		}
		page, _ := strconv.Atoi(r.URL.Query().Get("page"))
		if page+1 < len(*pages.Load()) {
			w.Header().Set("Link", fmt.Sprintf(`<%s?page=%d>; rel="next"`, r.URL.Path, page+1))
		}
		return json.NewEncoder(w).Encode(v1.IndexManifest{SchemaVersion: 2, Manifests: (*pages.Load())[page]}) == nil
	}) + "/app"
	top := lab.PushImage(t, repository+":v1")
	one, two := pushReferrer(t, repository, top), pushReferrer(t, repository, top)
	pages.Store(&[][]v1.Descriptor{{describe(t, repository+"@"+one)}, {describe(t, repository+"@"+two)}})
	subject.Store(top)

	v := directoryVault(t)
	exported := v.export(t, repository+":v1")
	require.NoError(t, exported.AttachmentError)
	assert.Equal(t, []digest.Digest{digest.Digest(one), digest.Digest(two)}, []digest.Digest{exported.Attachments[0].Digest, exported.Attachments[1].Digest})

	many := make([]v1.Descriptor, 1025)
	for i := range many {
		many[i] = blobOf([]byte(strconv.Itoa(i)), "")
	}
	pages.Store(&[][]v1.Descriptor{many})
	again := v.export(t, repository+":v1")
	assert.ErrorContains(t, again.AttachmentError, "over the limit of 1024 attachments")
	assert.Equal(t, exported.Attachments, again.Attachments)
}

func TestNumberOfAttachmentsIsLimitedAcrossSubjects(t *testing.T) {
	const each = 400
	var tried atomic.Int32
	repository := referrersRegistry(t, func(w http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/manifests/sha512:") {
			tried.Add(1)
		}
		if !strings.Contains(r.URL.Path, "/referrers/") {
			return false
		}
		var list ocispec.Index // of referrers that do not exist, and so cost no writes
		for n := range each {
			list.Manifests = append(list.Manifests, ocispec.Descriptor{Digest: digest.SHA512.FromString(fmt.Sprint(r.URL.Path, n))})
		}
		return json.NewEncoder(w).Encode(list) == nil
	}) + "/app"
	lab.PushIndex(t, repository+":v1")

	exported := directoryVault(t).export(t, repository+":v1")
	assert.ErrorContains(t, exported.AttachmentError, "the image is over the limit of 1024 attachments")
	assert.EqualValues(t, 1024, tried.Load(), "of those of an index and its two children")
}

func TestBytesOfAttachmentsAreLimitedInTotal(t *testing.T) {
	const empty = `{"schemaVersion":2,"manifests":[]}`
	content, subject := map[string][]byte{"v1": []byte(empty)}, digest.FromString(empty)
	for n := range 5 { // each signs the one before
		body := []byte(empty + strings.Repeat(" ", 7*mib/2+n))
		content[cosignTag(subject.String(), "sig")], subject = body, digest.FromBytes(body)
	}

	exported := directoryVault(t).export(t, replay(t, digest.SHA256, content)+"/app:v1")
	assert.Equal(t, transfer.AttachmentFailed, fault.ReasonOf(exported.AttachmentError))
	assert.ErrorContains(t, exported.AttachmentError, "over the limit of 16 MiB")
	assert.Len(t, exported.Attachments, 4)
}

func TestOlderHoldByDigestDoesNotHideLaterAttachments(t *testing.T) {
	repository, v, f := upstream(t).Host+"/signed-later", directoryVault(t), newFront(t, nil)
	top := lab.PushImage(t, repository+":v1")
	pushArtifact(t, repository, cosignTag(top, "sig"), nil)
	v.exportPlatforms(t, "snapshot", f.host+"/signed-later@"+top)
	current := pushArtifact(t, repository, cosignTag(top, "sig"), nil)
	ref := v.export(t, f.host+"/signed-later:v1").Reference
	f.Close()

	adopted, err := v.exporter("prod").ExportAs(t.Context(), ref, digest.Digest(top), nil)
	require.NoError(t, err)
	assert.Len(t, adopted.Attachments, 2)
	assert.Equal(t, current, pullArtifact(t, v.served(t, ref.String())+":"+cosignTag(top, "sig")))
}
