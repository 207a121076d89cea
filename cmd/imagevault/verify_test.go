package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/test/lab"
)

func TestVerifyNamesWhatExportRepairs(t *testing.T) {
	isolate(t)
	useBucket(t)
	host := lab.StartRegistry(t).Host
	may := func(actions string) lab.Keys {
		return objectStore(t).NewKeys(t, `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Resource":["arn:aws:s3:::*"],`+
			`"Action":["s3:ListBucket","s3:GetBucketLocation",`+actions+`]}]}`)
	}
	reader, writer := may(`"s3:GetObject"`), may(`"s3:GetObject","s3:PutObject"`)
	as := func(keys lab.Keys, args ...string) (string, error) {
		t.Setenv("AWS_ACCESS_KEY_ID", keys.ID)
		t.Setenv("AWS_SECRET_ACCESS_KEY", keys.Secret)
		t.Setenv("AWS_SESSION_TOKEN", keys.Token)
		stdout, _, err := execute(t, "", args...)
		return stdout, err
	}
	image, content := host+"/shop:v1", lab.RandomImage(t, "linux/amd64")
	digest := lab.Push(t, image, content)
	lab.PushImage(t, host+"/other:v1")
	_, err := as(writer, "export", image, host+"/other:v1")
	require.NoError(t, err)

	manifest, err := content.Manifest()
	require.NoError(t, err)
	layer := manifest.Layers[0]
	backend, err := (&storeFlags{}).backend(t.Context())
	require.NoError(t, err)
	key := fmt.Sprintf("docker/registry/v2/blobs/sha256/%.2s/%[1]s/data", layer.Digest.Hex)
	require.NoError(t, backend.Put(t.Context(), key, make([]byte, layer.Size)))
	report := fmt.Sprintf("%s %s damaged: blob %s has wrong bytes\n", image, digest, layer.Digest)

	stdout, err := as(reader, "verify")
	require.Equal(t, report, stdout)
	require.ErrorContains(t, err, "with the right to write")
	_, err = as(reader, "verify", host+"/oth*")
	require.NoError(t, err)
	stdout, err = as(writer, "verify", image)
	require.Equal(t, report, stdout)
	require.ErrorContains(t, err, "1 of 1 images are damaged")

	lab.PushImage(t, image)
	_, err = as(writer, "export", image+"@"+digest)
	require.NoError(t, err)
	stdout, err = as(reader, "verify")
	require.NoError(t, err)
	require.Empty(t, stdout)
	_, err = as(reader, "verify", host+"/shop:v2")
	require.ErrorContains(t, err, "chose no image")
}

func TestAnUnreadableHoldIsNamed(t *testing.T) {
	isolate(t)
	image := lab.StartRegistry(t).Host + "/shop:v1"
	lab.PushImage(t, image)
	_, _, err := execute(t, "", "export", image)
	require.NoError(t, err)
	holds, err := filepath.Glob(defaultStore + "/imagevault/holds/*/*/*/" + store.CommandLine + ".json")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(holds[0], []byte("{"), 0o600))

	for _, args := range [][]string{{"verify"}, {"forget", image}} {
		_, _, err = execute(t, "", args...)
		require.ErrorContains(t, err, strings.TrimPrefix(holds[0], defaultStore)+" is not a valid hold")
	}
}
