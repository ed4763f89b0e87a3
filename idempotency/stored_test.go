package idempotency_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/dblock/dblock"
	"github.com/dblock/dblock/idempotency"
	"github.com/dblock/dblock/internal/testing/harness"
)

// asEarlierRelease makes the call on the store that the earlier release's middleware makes for a
// POST. If the key is new, it stores response, which is in that release's format.
func asEarlierRelease(env *harness.Env, store *dblock.Store, key, target, body, response string) (stored []byte, ran bool) {
	scoped := fmt.Sprintf("http %x", sha256.Sum256(fmt.Appendf(nil, "%q %q", "ada", key)))
	stored, ran, err := store.Idempotent(env.Ctx, scoped, fmt.Appendf(nil, "POST %q\n%s", target, body),
		func(context.Context, *dblock.Attempt) ([]byte, error) { return []byte(response), nil })
	env.NoError(err)
	return stored, ran
}

func TestKeysOfTheEarlierReleaseAreReplayed(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		guarded := http.StripPrefix("/charges", middleware(env, store)(&counter{}))

		asEarlierRelease(env, store, "plain", "/42", "tea",
			`{"status":201,"header":{"Location":["/1"],"Set-Cookie":["session=1"]}}`+"\nmade")
		w := call(guarded, post(env, "plain", "/charges/42", "tea"))
		env.Equal("201 made", fmt.Sprint(w.Code, " ", w.Body))
		env.Equal(http.Header{"Location": {"/1"}, "Idempotent-Replayed": {"true"}}, w.Header())
		env.Equal(http.StatusUnprocessableEntity, call(guarded, post(env, "plain", "/charges/42", "milk")).Code)

		body, contentType := upload(env, "fixed", "a.txt", "tea")
		asEarlierRelease(env, store, "upload", "/42", body, `{"status":200}`+"\nuploaded")
		env.Equal("uploaded", call(guarded, post(env, "upload", "/charges/42", body, "Content-Type", contentType)).Body.String())

		asEarlierRelease(env, store, "mislabelled", "/42", "", `{"status":200,"header":{"Content-Encoding":["gzip"]}}`+"\nplain")
		env.Equal("plain", plain(env, call(guarded, post(env, "mislabelled", "/charges/42", "", "Accept-Encoding", "gzip"))))
	})
}

func TestTheEarlierReleaseCanReplayWhatIsStored(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		guarded := http.StripPrefix("/charges", middleware(env, store)(writing(201, "made", "Location", "/1")))
		call(guarded, post(env, "k", "/charges/42", "tea", "Content-Type", "text/plain"))

		stored, ran := asEarlierRelease(env, store, "k", "/42", "tea", "")
		env.False(ran)
		line, body, _ := bytes.Cut(stored, []byte("\n"))
		var head idempotency.Response
		env.NoError(json.Unmarshal(line, &head))
		head.Body = body
		env.Equal(idempotency.Response{Status: 201, Header: http.Header{"Location": {"/1"}}, Body: []byte("made")}, head)
	})
}

func TestCookiesAreNeverStored(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		store := env.Store()
		once := middleware(env, store)
		cookies := http.Header{"Set-Cookie": {"session=hunter2"}, "set-cookie": {"odd=hunter2"}}
		for key, handler := range map[string]http.HandlerFunc{
			"written":   func(w http.ResponseWriter, _ *http.Request) { idempotency.Response{Header: cookies}.Write(w) },
			"completed": completing(env, idempotency.Response{Header: cookies}),
		} {
			guarded := setting("Set-Cookie", "outer=1")(once(handler))
			env.Equal([]string{"outer=1", "session=hunter2"},
				call(guarded, post(env, key, "/", "")).Header().Values("Set-Cookie"), key)
			env.Equal([]string{"outer=1"}, call(guarded, post(env, key, "/", "")).Header().Values("Set-Cookie"), key)
			stored, _ := asEarlierRelease(env, store, key, "/", "", "")
			env.NotContains(string(stored), "hunter2", key)
		}
	})
}

func TestAReplayHasTheOuterHeadersOfItsOwnRequest(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		guarded := middleware(env, env.Store())(writing(200, "ok", "Link", "</inner>"))
		call(setting("Link", "</first>")(guarded), post(env, "k", "/", ""))
		again := call(setting("Link", "</second>")(guarded), post(env, "k", "/", ""))
		env.Equal([]string{"</second>", "</inner>"}, again.Header().Values("Link"))
	})
}

func TestACompressedResponseIsReadableEachTime(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		once := middleware(env, env.Store())
		made := idempotency.Response{Body: []byte("made")}
		silent := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			env.NoError(env.Transact(func(tx *sql.Tx) error { return idempotency.Complete(r.Context(), tx, made) }))
		})
		for key, guarded := range map[string]http.Handler{
			"inside, completed":    once(compress(completing(env, made))),
			"inside, not written":  once(compress(silent)),
			"inside":               once(compress(writing(200, "made"))),
			"outside, completed":   compress(once(completing(env, made))),
			"outside, not written": compress(once(silent)),
			"outside":              compress(once(writing(200, "made"))),
		} {
			for range 2 {
				env.Equal("made", plain(env, call(guarded, post(env, key, "/", "", "Accept-Encoding", "gzip"))), key)
			}
			for _, accepted := range []string{"", "identity", "*, gzip;q=0"} {
				w := call(guarded, post(env, key, "/", "", "Accept-Encoding", accepted))
				env.Empty(w.Header().Get("Content-Encoding"), key)
				env.Equal("made", w.Body.String(), key)
			}
		}
	})
}

func TestAnEncodingThatCannotBeUndoneIsNotSentToARepeatThatRefusesIt(t *testing.T) {
	t.Parallel()
	harness.Each(t, func(env *harness.Env) {
		guarded := middleware(env, env.Store())(writing(200, "opaque", "Content-Encoding", "br"))
		call(guarded, post(env, "asked", "/", "", "Accept-Encoding", "gzip, br"))
		env.Equal(http.StatusNotAcceptable, call(guarded, post(env, "asked", "/", "")).Code)
		env.Equal("opaque", call(guarded, post(env, "asked", "/", "", "Accept-Encoding", "br;q=0.5")).Body.String())

		for range 2 {
			env.Equal("opaque", call(guarded, post(env, "unasked", "/", "")).Body.String())
		}
	})
}
