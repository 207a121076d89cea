package credentials

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/work"
)

func TestLoginsThatDoNotFitInOneOrderTakeTurns(t *testing.T) {
	large := func(user string) work.Login {
		return work.Login{Username: user, Password: strings.Repeat("x", maxBytesPerImage*2/3)}
	}
	small := work.Login{Username: "small", Password: "x"}
	require.Equal(t, [][]work.Login{{large("a"), small}, {large("b")}}, shareOut([]work.Login{large("a"), large("b"), small}))
}
