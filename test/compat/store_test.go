package compat

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/test/lab"
	"github.com/imagevault/imagevault/test/release"
)

func TestOldAndNewShareAStore(t *testing.T) {
	t.Parallel()
	last, current := release.Last(t).Program, builtCheckout(t).Program
	for backend, newStore := range backends {
		for creator, paths := range map[string][2]string{"the release": {last, current}, "the checkout": {current, last}} {
			t.Run("a "+backend+" that "+creator+" made", func(t *testing.T) {
				t.Parallel()
				store := newStore(t)
				first, second := program{t, paths[0], store}, program{t, paths[1], store}
				held := first.exportEachShape()
				second.requireWhole(held)

				maps.Copy(held, second.exportEachShape())
				maps.Copy(held, forgetAndPruneBeside(first, second))
				maps.Copy(held, forgetAndPruneBeside(second, first))
				first.requireWhole(held)
				second.requireWhole(held)

				before := decode[any](t, program{t, last, store}.run("list", "-o", "json"))
				require.NotEmpty(t, before)
				require.Empty(t, release.Lost(before, decode[any](t, program{t, current, store}.run("list", "-o", "json"))))
			})
		}
	}
}

func TestEachReadsWhatTheOtherCopied(t *testing.T) {
	t.Parallel()
	last, current := release.Last(t).Program, builtCheckout(t).Program
	from := backends["directory"](t)
	held := program{t, last, from}.exportEachShape()
	for copier, reader := range map[string]string{current: last, last: current} {
		to := t.TempDir()
		program{t, copier, from}.run("copy", "--to", to)
		from = []string{"--store", to}
		program{t, reader, from}.requireWhole(held)
	}
}

func TestReleaseKeepsAnIndexThatItsRegistryHadOnlyInPart(t *testing.T) {
	t.Parallel()
	store, repository := backends["directory"](t), newRepository(t)
	last, current := program{t, release.Last(t).Program, store}, program{t, builtCheckout(t).Program, store}
	whole := lab.RandomImage(t, "linux/amd64")
	holey, lostLayer := withNewLayer(t, lab.RandomImage(t, "linux/arm64"))
	lab.Push(t, repository+":v1", mutate.AppendManifests(empty.Index, mutate.IndexAddendum{Add: whole}, mutate.IndexAddendum{Add: holey}))
	request, err := http.NewRequestWithContext(t.Context(), http.MethodDelete, "http://"+strings.Replace(repository, "/", "/v2/", 1)+"/blobs/"+lostLayer, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusAccepted, response.StatusCode)

	current.run("export", repository+":v1")
	last.run("verify")
	last.run("prune")
	last.run("verify")
	served := lab.Serve(t, last.path, store...)
	kept, err := whole.Digest()
	require.NoError(t, err)
	require.Equal(t, kept.String(), lab.Pull(t, served.Host+"/"+asStored(repository)+"@"+kept.String()))
}

func newRepository(t *testing.T) string {
	return registry(t).Host + "/" + strings.ToLower(rand.Text())
}

// exportEachShape stores an index, a signed image, an image by digest, and a tag that has moved.
func (p program) exportEachShape() images {
	t, repository := p.t, newRepository(p.t)
	index, signed, moved := repository+":index", repository+":signed", repository+":moved"
	held := images{index: lab.PushIndex(t, index), signed: lab.PushImage(t, signed)}
	signature := repository + ":" + strings.Replace(held[signed], ":", "-", 1) + ".sig"
	held[signature] = lab.PushImage(t, signature)
	pinned, former := lab.PushImage(t, repository+":pinned"), lab.PushImage(t, moved)
	held[repository+"@"+pinned] = pinned
	held[repository+"@"+former] = former
	p.run("export", index, signed, moved, repository+"@"+pinned)
	held[moved] = lab.PushImage(t, moved)
	p.run("export", moved)
	return held
}

// forgetAndPruneBeside has each program forget an image of the other's, and one of them prune while the
// other exports. All these images share layers. It returns those that must be left.
func forgetAndPruneBeside(pruner, exporter program) images {
	t, repository := pruner.t, newRepository(pruner.t)
	keptBase, revivedBase := lab.RandomImage(t, "linux/amd64"), lab.RandomImage(t, "linux/amd64")
	kept, prunerDrops, exporterDrops := repository+":kept", repository+":one", repository+":two"
	held := images{kept: lab.Push(t, kept, keptBase)}
	one, layerOfOne := withNewLayer(t, keptBase)
	two, layerOfTwo := withNewLayer(t, revivedBase)
	lab.Push(t, prunerDrops, one)
	lab.Push(t, exporterDrops, two)
	exporter.run("export", kept, prunerDrops)
	pruner.run("export", exporterDrops)
	require.True(t, exporter.servesBlob(repository, layerOfOne))
	pruner.run("forget", prunerDrops)
	exporter.run("forget", exporterDrops)

	// Until its export ends, nothing holds the layers of this image.
	arriving, lastLayer := withNewLayer(t, revivedBase)
	digest := lab.Push(t, repository+":arriving", arriving)
	stall := newStall(t, lastLayer)
	stalled := strings.Replace(repository, registry(t).Host, stall.host, 1) + ":arriving"
	held[stalled] = digest
	pruneDuringExport(pruner, exporter, stalled, stall)

	require.False(t, exporter.servesBlob(repository, layerOfOne), "the prune freed what its own program forgot")
	require.False(t, exporter.servesBlob(repository, layerOfTwo), "the prune freed what the other program forgot")
	return held
}

func pruneDuringExport(pruner, exporter program, reference string, stall stall) {
	t := pruner.t
	var exportOutput bytes.Buffer
	export, exported := exporter.command("export", reference), make(chan error, 1)
	export.Stderr = &exportOutput
	go func() { exported <- export.Run() }()
	select {
	case <-stall.reached:
	case err := <-exported:
		t.Fatalf("the export ended before its last layer: %v\n%s", err, &exportOutput)
	}

	prune := pruner.command("prune")
	pipe, err := prune.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, prune.Start())
	// A prune that waits says so after a while. One that does not wait ends without a word.
	stderr := bufio.NewReader(pipe)
	hint, _ := stderr.ReadString('\n')
	require.Regexp(t, "waits for running exports|waiting for the exports", hint, "the prune waits for the other program's export")
	stall.end()

	require.NoError(t, <-exported, "%s", &exportOutput)
	complaint, err := io.ReadAll(stderr)
	require.NoError(t, err)
	require.NoError(t, prune.Wait(), "%s", complaint)
}

func withNewLayer(t *testing.T, base v1.Image) (image v1.Image, layerDigest string) {
	layer, err := random.Layer(256, types.DockerLayer)
	require.NoError(t, err)
	image, err = mutate.AppendLayers(base, layer)
	require.NoError(t, err)
	digest, err := layer.Digest()
	require.NoError(t, err)
	return image, digest.String()
}

func (p program) servesBlob(repository, digest string) bool {
	served := lab.Serve(p.t, p.path, p.store...)
	defer served.Stop()
	response, err := http.Head("http://" + served.Host + "/v2/" + asStored(repository) + "/blobs/" + digest)
	require.NoError(p.t, err)
	defer response.Body.Close()
	require.Contains(p.t, []int{http.StatusOK, http.StatusNotFound}, response.StatusCode)
	return response.StatusCode == http.StatusOK
}
