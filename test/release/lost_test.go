package release

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLost(t *testing.T) {
	decode := func(text string) (document any) {
		require.NoError(t, json.Unmarshal([]byte(text), &document))
		return document
	}
	before := decode(`{"size": 1, "holds": [{"public": false}]}`)
	for after, want := range map[string][]string{
		`{"size": 1, "holds": [{"public": false, "new": 1}], "new": 1}`: nil,
		`{"size": 2, "holds": [{"public": false}]}`:                     {".size changed from 1 to 2"},
		`{"size": {}, "holds": [{"public": false}]}`:                    {".size changed from 1 to map[]"},
		`{"size": 1, "holds": [{}]}`:                                    {".holds[0].public is gone"},
		`{"size": 1, "holds": []}`:                                      {".holds changed from [map[public:false]] to []"},
	} {
		assert.Equal(t, want, Lost(before, decode(after)), after)
	}
}
