package transfer_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/fault"
	"github.com/imagevault/imagevault/internal/layout"
	"github.com/imagevault/imagevault/internal/manifest"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/transfer"
)

func TestForeignLayers(t *testing.T) {
	var requests journal
	base := []byte("the vendor's base layer")
	forbidden := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.add("forbidden") }))
	defer forbidden.Close()
	vendor := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.add(r.URL.Path + " " + r.Header.Get("Authorization"))
		switch r.URL.Path {
		case "/base":
			_, _ = w.Write(base)
		case "/other":
			_, _ = w.Write(make([]byte, len(base)))
		case "/moved":
			http.Redirect(w, r, forbidden.URL, http.StatusFound)
		default:
			http.NotFound(w, r)
		}
	}))
	defer vendor.Close()
	host, v := referrersRegistry(t, nil), directoryVault(t)
	export := func(path string, urls ...string) (transfer.Exported, error) {
		layer := blobOf(base, types.OCIRestrictedLayer)
		layer.URLs = urls
		pushArtifact(t, host+path, "v1", nil, layer)
		exporter := v.exporter("prod")
		exporter.Source = source.NewClient(distribution.Options{PlainHTTP: func(host string) bool { return "http://"+host != forbidden.URL }})
		return exporter.Export(t.Context(), parse(t, host+path+":v1"), []distribution.Credential{{Username: "u", Password: "p"}})
	}

	exported, err := export("/windows", vendor.URL+"/gone", "http://u:p@"+vendor.Listener.Addr().String()+"/base")
	require.NoError(t, err)
	assert.Equal(t, []string{"/gone ", "/base "}, requests.matching(), "no credentials are sent")
	stored := "/" + layout.Repository(exported.Reference) + ":v1"
	assert.EqualValues(t, exported.Digest, pullArtifact(t, v.serve().Host+stored))

	// The layer is in the store by now, which gives these no right to it.
	for url, cause := range map[string]string{
		vendor.URL + "/gone?secret": "HTTP 404", vendor.URL + "/other": "gives other bytes",
		vendor.URL + "/moved": "only HTTPS", forbidden.URL: "only HTTPS", "base.tar": "malformed",
	} {
		_, err := export("/borrower", url)
		assert.Equal(t, manifest.ForeignLayer, fault.ReasonOf(err), url)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, err.Error(), "secret")
	}
	assert.Empty(t, requests.matching("forbidden"))
	assert.Empty(t, v.puts.matching("/borrower/", digest.FromBytes(base).Encoded()))

	target := referrersRegistry(t, nil)
	_, err = v.restorer(t, target).Restore(t.Context(), exported.Reference)
	require.NoError(t, err)
	assert.EqualValues(t, exported.Digest, pullArtifact(t, target+"/back"+stored))
	_, err = v.restorer(t, upstream(t).Host).Restore(t.Context(), exported.Reference)
	assert.ErrorContains(t, err, "validation.manifests.urls.allow")
}

func TestArtifactKeepsAnyLayerAsItIs(t *testing.T) {
	repository, v := referrersRegistry(t, nil)+"/chart", directoryVault(t)
	inline := blobOf([]byte("{}"), "application/vnd.oci.empty.v1+json")
	inline.Data = []byte("{}")
	layers := []v1.Descriptor{inline}
	for _, mediaType := range []types.MediaType{types.DockerLayer, types.OCIUncompressedLayer, "application/vnd.cncf.helm.chart.content.v1.tar+gzip"} {
		layers = append(layers, pushBlob(t, repository, mediaType))
	}
	want := pushArtifact(t, repository, "v1", nil, layers...)

	exported := v.export(t, repository+":v1")
	assert.Empty(t, exported.Platforms)
	restored, err := v.restorer(t, upstream(t).Host).Restore(t.Context(), exported.Reference)
	require.NoError(t, err)
	assert.Equal(t, want, pullArtifact(t, restored.Name))
}

func TestOnlyFourURLsOfALayerAreTried(t *testing.T) {
	var requests journal
	vendor := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.add(r.URL.Path)
		http.NotFound(w, r)
	})
	layer, repository := blobOf([]byte("base"), types.OCIRestrictedLayer), referrersRegistry(t, nil)+"/app"
	for n := range 5 {
		layer.URLs = append(layer.URLs, fmt.Sprintf("http://%s/%d", vendor, n))
	}
	pushArtifact(t, repository, "v1", nil, layer)

	assert.Equal(t, manifest.ForeignLayer, fault.ReasonOf(exportAll(t, directoryVault(t), repository+":v1")[0]))
	assert.Equal(t, []string{"/0", "/1", "/2", "/3"}, requests.matching())
}
