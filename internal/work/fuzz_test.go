package work_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func FuzzOrder(f *testing.F) {
	f.Add([]byte(`{"version":1,"task":"export","store":{"s3":{"bucket":"b"}},"images":[{"reference":"a","logins":[{"username":"u"}]}]}`))
	f.Add([]byte(`{"version":1,"images":[null]}`))
	f.Add([]byte(`{"version":2}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		order, err := wire.DecodeOrder(data)
		if err != nil {
			return
		}
		encoded, err := order.Encode()
		if err != nil {
			require.ErrorContains(t, err, "over the limit")
			return
		}
		again, err := wire.DecodeOrder(encoded)
		require.NoError(t, err)
		twice, err := again.Encode()
		require.NoError(t, err)
		require.Equal(t, string(encoded), string(twice))
	})
}

func FuzzReport(f *testing.F) {
	f.Add([]byte(`{"version":1,"answers":[{"i":3,"digest":"sha256:d","platforms":["linux/amd64"]},null]}`), "refused")
	f.Add([]byte(`{"version":1,"fault":{"reason":"StoreFull"}}`), strings.Repeat("<é\xff", 500))
	f.Add([]byte(`{"version":1,"answers":[{"i"`), "")
	f.Fuzz(func(t *testing.T, data []byte, message string) {
		report, err := wire.DecodeReport(data)
		if err != nil {
			return
		}
		// Whatever a registry makes an error say, the first answer gets through.
		report.StoreID, report.Fault = "", nil
		report.Answers = append([]work.Answer{{Index: 7, Fault: &work.Fault{Reason: "Failed", Message: message}}}, report.Answers...)
		encoded, err := report.Encode()
		require.NoError(t, err)
		require.LessOrEqual(t, len(encoded), kubeletLimit)
		again, err := wire.DecodeReport(encoded)
		require.NoError(t, err)
		require.NotEmpty(t, again.Answers)
		require.Equal(t, 7, again.Answers[0].Index)
	})
}
