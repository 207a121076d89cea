//go:build e2e

package e2e

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// If any code can call a method by a name that is not constant, as Go's templates do, the linker keeps every exported
// method. That makes the program a third larger, and adds to the memory of each Job.
func TestUnusedMethodsAreNotLinked(t *testing.T) {
	binary, err := os.ReadFile("../../" + program)
	require.NoError(t, err)
	linked := func(method string) bool { return bytes.Contains(binary, []byte("minio-go/v7."+method)) }
	require.True(t, linked("Core.PutObjectPart"))
	require.False(t, linked("(*Client).SelectObjectContent"), "go build -ldflags=-dumpdep marks the cause with <ReflectMethod>")
}
