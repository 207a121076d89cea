package main

import (
	"bufio"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/backend/directory"
	"github.com/imagevault/imagevault/internal/distribution"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/source"
	"github.com/imagevault/imagevault/internal/store"
	"github.com/imagevault/imagevault/internal/transfer"
	"github.com/imagevault/imagevault/test/lab"
)

var objectStore = lab.Shared(lab.StartMinIO)

// isolate keeps the user's own store and logins out of a test.
func isolate(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("DOCKER_CONFIG", ".")
	require.NoError(t, os.WriteFile("config.json", []byte("{}"), 0o600))
	t.Setenv("IMAGEVAULT_STORE", "")
	for _, name := range []string{"ENDPOINT_URL", "ENDPOINT_URL_S3", "REGION", "DEFAULT_REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"} {
		t.Setenv("AWS_"+name, "")
		t.Setenv("TO_AWS_"+name, "")
	}
}

func execute(t *testing.T, stdin string, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, progress strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetIn(strings.NewReader(stdin))
	root.SetOut(&out)
	root.SetErr(&progress)
	err = root.ExecuteContext(t.Context())
	return out.String(), progress.String(), err
}

func succeed(t *testing.T, args ...string) (stdout, stderr string) {
	t.Helper()
	stdout, stderr, err := execute(t, "", args...)
	require.NoError(t, err, stderr)
	return stdout, stderr
}

// exportFor holds an image as a cluster would.
func exportFor(t *testing.T, holder, image string) {
	s, err := store.OpenOrCreate(t.Context(), directory.New(defaultStore))
	require.NoError(t, err)
	ref, err := imageref.Parse(image)
	require.NoError(t, err)
	exporter := transfer.Exporter{Source: source.NewClient(distribution.Options{PlainHTTP: plainHTTP(nil)}), Store: s, Holder: holder}
	_, err = exporter.Export(t.Context(), ref, nil)
	require.NoError(t, err)
}

// useBucket makes a new bucket the store, and returns its name.
func useBucket(t *testing.T) string {
	bucket := objectStore(t).NewBucket(t)
	t.Setenv("IMAGEVAULT_STORE", "s3://"+bucket)
	t.Setenv("AWS_ENDPOINT_URL", objectStore(t).Endpoint)
	t.Setenv("AWS_ACCESS_KEY_ID", lab.AccessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", lab.SecretKey)
	return bucket
}

func nextLine(t *testing.T, output io.Reader) string {
	t.Helper()
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	return line
}
