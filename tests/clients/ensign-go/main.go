// Command checks runs go-ensign against a cluster whose nodes drive.py kills and starts for it.
//
// Its arguments are the length of the outage, a token, the address of the leader and that of a follower.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	ensign "github.com/rotationalio/go-ensign"
	api "github.com/rotationalio/go-ensign/api/v1beta1"
	"github.com/rotationalio/go-ensign/auth"
)

// The nodes, as drive.py numbers them.
const (
	leader   = 0
	follower = 1
)

var answers = bufio.NewScanner(os.Stdin)

// ask has drive.py do something to some nodes, and waits until it has.
func ask(action string, nodes ...any) {
	fmt.Println(append([]any{action}, nodes...)...)
	expect(answers.Scan(), "drive.py did not %s %v", action, nodes)
}

func expect(holds bool, format string, values ...any) {
	if !holds {
		log.Panicf(format, values...)
	}
}

func must[T any](value T, err error) T {
	expect(err == nil, "%v", err)
	return value
}

// connect always gives both addresses, as the client's defaults are public hosts.
func connect(address, secret string) (*ensign.Client, error) {
	return ensign.New(
		ensign.WithEnsignEndpoint(address, true),
		ensign.WithAuthenticator("http://"+address, false),
		ensign.WithCredentials("checks", secret),
	)
}

func checkLogin(ctx context.Context, address, secret string) {
	login := must(auth.New("http://"+address, true))
	expect(login.WaitForReady(ctx) == nil, "the login routes never became ready")
	expect(must(login.Status(ctx)).Status == "ok", "the login's status is not ok")
	tokens := must(login.Authenticate(ctx, &auth.APIKey{ClientID: "checks", ClientSecret: secret}))
	expect(must(tokens.RefreshValid()), "the refresh token is not valid now")
	expect(must(must(login.Refresh(ctx, tokens)).AccessValid()), "the refreshed token is not valid now")

	var refusal *auth.StatusError
	_, err := connect(address, "not-a-token-of-this-cluster")
	expect(errors.As(err, &refusal) && refusal.StatusCode == http.StatusUnauthorized, "a wrong secret gave %v", err)
}

func createTopic(ctx context.Context, client *ensign.Client) {
	expect(must(client.Status(ctx)).Status == api.ServiceState_HEALTHY, "the node is not healthy")
	id := must(client.CreateTopic(ctx, topic))
	expect(must(client.TopicExists(ctx, topic)) && must(client.TopicID(ctx, topic)) == id, "the topic is not found")
	// This is what makes it safe to publish an event again.
	unique, earliest := api.Deduplication_UNIQUE_KEY, api.Deduplication_OFFSET_EARLIEST
	must(client.SetTopicDeduplicationPolicy(ctx, id, unique, earliest, []string{"number"}, false))
}

func main() {
	outage, secret := must(time.ParseDuration(os.Args[1])), os.Args[2]
	time.AfterFunc(outage+3*time.Minute, func() { log.Panic("the checks are stuck") })
	ctx := context.Background()

	checkLogin(ctx, os.Args[4], secret)
	// The node of the one is killed again and again, and that of the other runs throughout.
	shaken, steady := must(connect(os.Args[3], secret)), must(connect(os.Args[4], secret))
	createTopic(ctx, steady)
	interrupted, unbroken := must(shaken.Subscribe(topic)), must(steady.Subscribe(topic))
	orders := &orders{}
	orders.publish(shaken, 10)
	receive(interrupted, 0, 10)

	log.Print("the leader is killed while a follower's client publishes")
	orders.publishDuring(steady, func() { ask("kill", leader) })
	orders.query(ctx, steady)
	ask("start", leader)
	ask("await", leader)
	orders.publishUntilReceived(shaken, interrupted)

	log.Printf("there is no quorum for %s, and one client's node restarts twice meanwhile", outage)
	orders.publishDuring(steady, func() {
		ask("kill", leader, 2, 3)
		ask("start", leader)
		time.Sleep(outage)
		ask("stop", leader)
		ask("start", leader, 2, 3)
		ask("await", leader, follower)
	})
	orders.publishUntilReceived(shaken, interrupted)

	receive(unbroken, 0, orders.count)
	orders.query(ctx, steady)
	orders.query(ctx, shaken)
	expect(must(steady.Info(ctx)).Events == uint64(orders.count), "Info has another count")
	expect(unbroken.Close() == nil && steady.Close() == nil, "the client did not close")
	log.Printf("all %d events were stored once, and received and queried in order", orders.count)
}
