package credentials

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/work"
)

func TestLoginsThatDoNotFitInOneOrderTakeTurns(t *testing.T) {
	large := func(user string) work.Credential {
		return work.Credential{Username: user, Password: strings.Repeat("x", maxBytesPerImage*2/3)}
	}
	small := work.Credential{Username: "small", Password: "x"}
	require.Equal(t, [][]work.Credential{{large("a"), small}, {large("b")}}, shareOut([]work.Credential{large("a"), large("b"), small}))
}
