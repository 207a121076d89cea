package transfer_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

// exportAlone exports a path of the upstream registry under a host of its own, so that it is restored to a
// repository of its own.
func exportAlone(t *testing.T, path string) (_ *vault, _ store.Hold, back string) {
	v := directoryVault(t)
	hold := v.export(t, newFront(t, nil).host+path).Hold
	return v, hold, upstream(t).Host + "/back/" + layout.Repository(hold.Reference)
}

// immutableTags refuses a tag's second write.
func immutableTags(status int) quirk {
	var written sync.Map
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !has(r, "PUT ", "/manifests/") || has(r, "sha256:") {
			return false
		}
		_, again := written.LoadOrStore(r.URL.Path, nil)
		return again && refuse(w, status, "TAG_INVALID")
	}
}

func TestImageRestoredByDigestGetsATagOfItsOwn(t *testing.T) {
	top := digest.Digest(lab.PushImage(t, upstream(t).Host+"/untagged:v1"))
	v, hold, back := exportAlone(t, "/untagged:v1@"+top.String())
	restored, err := v.restorer(t, upstream(t).Host).Restore(t.Context(), hold.Reference)
	require.NoError(t, err)
	assert.Equal(t, back+"@"+top.String(), restored.Name)
	tags, err := remote.List(reference(t, back).Context())
	require.NoError(t, err)
	require.Equal(t, []string{"restored-sha256-" + top.Encoded()}, tags)
	assert.EqualValues(t, top, lab.Pull(t, back+":"+tags[0]))
}

func TestReferrersAreFindableAfterARestore(t *testing.T) {
	repository := upstream(t).Host + "/findable"
	top := lab.PushIndex(t, repository+":v1")
	want := []string{pushReferrer(t, repository, top), pushReferrer(t, repository, top)}
	for name, answer := range map[string]quirk{
		"an API that lists nothing": func(w http.ResponseWriter, r *http.Request) bool {
			if has(r, "/referrers/") {
				w.Header().Set("Content-Type", ocispec.MediaTypeImageIndex)
				fmt.Fprint(w, `{"schemaVersion":2,"manifests":[]}`)
			}
			return has(r, "/referrers/")
		},
		"an API that is not acceptable": refusing(http.StatusNotAcceptable, "UNSUPPORTED", "/referrers/"),
		"immutable tags":                immutableTags(http.StatusBadRequest),
		"a missing fallback tag gives the subject": func(_ http.ResponseWriter, r *http.Request) bool {
			if r.Method != http.MethodPut {
				r.URL.Path = strings.Replace(r.URL.Path, "/sha256-", "/sha256:", 1)
			}
			return false
		},
	} {
		t.Run(name, func(t *testing.T) {
			v, hold, back := exportAlone(t, "/findable:v1")
			host := withQuirk(t, answer)
			for range 2 {
				_, err := v.restorer(t, host).Restore(t.Context(), hold.Reference)
				require.NoError(t, err)
				assert.ElementsMatch(t, want, pullReferrers(t, back, top))
			}
		})
	}

	t.Run("a list that is there is extended", func(t *testing.T) {
		v, hold, back := exportAlone(t, "/findable:v1")
		_, err := v.restorer(t, upstream(t).Host).Restore(t.Context(), hold.Reference)
		require.NoError(t, err)
		theirs, later := pushReferrer(t, back, top), pushReferrer(t, repository, top)
		v.export(t, hold.Reference.String())
		_, err = v.restorer(t, upstream(t).Host).Restore(t.Context(), hold.Reference)
		require.NoError(t, err)
		assert.ElementsMatch(t, append(want, theirs, later), pullReferrers(t, back, top))
	})

	t.Run("a registry that lists them gets no fallback tag", func(t *testing.T) {
		v, hold, _ := exportAlone(t, "/findable:v1")
		_, err := v.restorer(t, withQuirk(t, func(w http.ResponseWriter, r *http.Request) bool {
			w.Header().Set("OCI-Subject", top)
			assert.False(t, has(r, "/sha256-"), r.URL)
			return false
		})).Restore(t.Context(), hold.Reference)
		assert.NoError(t, err)
	})
}

func TestRestoreNamesTheCause(t *testing.T) {
	lab.PushImage(t, upstream(t).Host+"/refused:v1")
	for cause, answer := range map[string]quirk{
		"has no repository back/":      refusing(http.StatusNotFound, "NAME_UNKNOWN", "/back/"),
		"refuses a push to back/":      refusing(http.StatusForbidden, "DENIED", "PUT ", "/manifests/"),
		"use --flatten":                refusing(http.StatusUnauthorized, "UNAUTHORIZED", "/back/"),
		"does not take the repository": refusing(http.StatusBadRequest, "NAME_INVALID", "/back/"),
		"read-only":                    refusing(http.StatusMethodNotAllowed, "UNSUPPORTED", "POST "),
		"or a proxy in front of it":    refusing(http.StatusRequestEntityTooLarge, "", "PUT "),
		"sign-in page": func(w http.ResponseWriter, r *http.Request) bool {
			return has(r, "PUT ", "/manifests/") && refuse(w, http.StatusOK, "")
		},
		"it is immutable": refusing(http.StatusPreconditionFailed, "PRECONDITION", "PUT ", "/manifests/v1"),
	} {
		v, hold, back := exportAlone(t, "/refused:v1")
		before := lab.PushImage(t, back+":v1")
		_, err := v.restorer(t, withQuirk(t, answer)).Restore(t.Context(), hold.Reference)
		assert.ErrorContains(t, err, cause)
		assert.Equal(t, before, lab.Pull(t, back+":v1"))
	}
}

// losing passes on the first request that has the parts, and answers 504 all the same.
func losing(t *testing.T, parts ...string) quirk {
	registry := upstreamProxy(t)
	var lost atomic.Bool
	t.Cleanup(func() { assert.True(t, lost.Load(), "no request had %q", parts) })
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !has(r, parts...) || lost.Swap(true) {
			return false
		}
		registry.ServeHTTP(httptest.NewRecorder(), r)
		return refuse(w, http.StatusGatewayTimeout, "")
	}
}

func all(quirks ...quirk) quirk {
	return func(w http.ResponseWriter, r *http.Request) bool {
		return slices.ContainsFunc(quirks, func(answer quirk) bool { return answer(w, r) })
	}
}

func TestUploadsSurvive(t *testing.T) {
	layer, hex := randomLayer(t, 3*mib)
	pushWith(t, "/uploaded:v1", layer)
	bodyLimit := func(w http.ResponseWriter, r *http.Request) bool {
		return r.ContentLength > mib && refuse(w, http.StatusRequestEntityTooLarge, "")
	}
	var cuts atomic.Int32
	for name, answer := range map[string]quirk{
		"a limit on bodies":                bodyLimit,
		"a lost answer to a chunk":         all(bodyLimit, losing(t, "PATCH ")),
		"a lost answer to an upload":       losing(t, "PUT ", hex),
		"a lost answer, and immutable tag": all(immutableTags(http.StatusBadRequest), losing(t, "PUT ", "/manifests/v1")),
		"a proxy that hangs up on large bodies": func(_ http.ResponseWriter, r *http.Request) bool {
			if r.ContentLength > 2*mib {
				panic(http.ErrAbortHandler)
			}
			return false
		},
		"cuts, and no chunks": all(refusing(http.StatusMethodNotAllowed, "", "PATCH "), func(w http.ResponseWriter, r *http.Request) bool {
			return has(r, "PUT ", hex) && cuts.Add(1) < 3 && refuse(w, http.StatusBadGateway, "")
		}),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, hold, back := exportAlone(t, "/uploaded:v1")
			_, err := v.restorer(t, withQuirk(t, answer)).Restore(t.Context(), hold.Reference)
			require.NoError(t, err)
			assert.EqualValues(t, hold.Digest, pullArtifact(t, back+":v1"))
		})
	}
}

func TestRefusedMountBecomesAnUpload(t *testing.T) {
	layer, _ := randomLayer(t, 1000)
	v := directoryVault(t)
	restorer := v.restorer(t, withQuirk(t, refusing(http.StatusForbidden, "DENIED", "mount=")))
	for _, path := range []string{"/unmounted-a:v1", "/unmounted-b:v1"} {
		pushWith(t, path, layer)
		restored, err := restorer.Restore(t.Context(), v.export(t, upstream(t).Host+path).Reference)
		require.NoError(t, err)
		assert.EqualValues(t, restored.Digest, pullArtifact(t, restored.Name))
	}
}

// The stock registry empties a link file to write it, and refuses a manifest that it checks at that moment.
func TestTagsThatShareALayerLinkItOnce(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	v, host := directoryVault(t), newFront(t, nil).host
	pushWith(t, "/linked-first:v1", layer)
	first := v.export(t, host+"/linked-first:v1").Reference
	for n := range 8 {
		pushWith(t, fmt.Sprint("/linked:v", n), layer)
		v.export(t, fmt.Sprint(host, "/linked:v", n))
	}
	var links atomic.Int32
	restorer := v.restorer(t, withQuirk(t, func(_ http.ResponseWriter, r *http.Request) bool {
		if has(r, "/linked/blobs/uploads/", hex) {
			links.Add(1)
		}
		return false
	}))
	_, err := restorer.Restore(t.Context(), first)
	require.NoError(t, err)
	transfer.Each(t.Context(), v.allHolds(t), func(_ int, hold store.Hold) {
		_, err := restorer.Restore(t.Context(), hold.Reference)
		assert.NoError(t, err)
	})
	assert.EqualValues(t, 1, links.Load())
}

func TestManifestIsSentAgainWhileAnotherClientRewritesALink(t *testing.T) {
	layer, hex := randomLayer(t, 1000)
	pushWith(t, "/raced:v1", layer)
	v, hold, _ := exportAlone(t, "/raced:v1")
	dir := t.TempDir()
	registry := proxyFor(lab.StartRegistryIn(t, dir).Host)
	link := filepath.Join(dir, "docker/registry/v2/repositories/back", layout.Repository(hold.Reference), "_layers/sha256", hex, "link")
	var raced atomic.Bool
	host := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !has(r, "PUT ", "/manifests/") || raced.Swap(true) {
			registry.ServeHTTP(w, r)
			return
		}
		answer := httptest.NewRecorder()
		assert.NoError(t, os.Truncate(link, 0))
		registry.ServeHTTP(answer, r)
		assert.NoError(t, os.WriteFile(link, []byte("sha256:"+hex), 0o600))
		assert.Contains(t, answer.Body.String(), "DIGEST_INVALID")
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	})
	restored, err := v.restorer(t, host).Restore(t.Context(), hold.Reference)
	require.NoError(t, err)
	assert.EqualValues(t, hold.Digest, pullArtifact(t, restored.Name))
}

func TestRestoreNamesTheSignaturesThatItReplaces(t *testing.T) {
	repository, v, target := upstream(t).Host+"/signed-again", directoryVault(t), lab.StartRegistry(t).Host
	tag := cosignTag(lab.PushImage(t, repository+":v1"), "sig")
	pushArtifact(t, repository, tag, nil)
	ref := v.export(t, repository+":v1").Reference
	there := target + "/back/" + layout.Repository(ref)
	later := pushArtifact(t, there, tag, nil)

	for _, want := range [][]transfer.Replaced{{{Tag: tag, Digest: digest.Digest(later)}}, nil} {
		restored, err := v.restorer(t, target).Restore(t.Context(), ref)
		require.NoError(t, err)
		assert.Equal(t, want, restored.Replaced)
	}
}
