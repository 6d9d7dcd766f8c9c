// The baseline of Go's clientv3, at its default settings. muster.cc describes each piece of work.
// Usage: clientv3_worker WORK ENDPOINTS COUNT
package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/clientv3"
	"go.etcd.io/etcd/clientv3/concurrency"
)

var (
	background = context.Background()
	value      = strings.Repeat("v", 64)
)

func must[T any](result T, err error) T {
	if err != nil {
		panic(err)
	}
	return result
}

func connect() *clientv3.Client {
	return must(clientv3.New(clientv3.Config{Endpoints: strings.Split(os.Args[2], ",")}))
}

func inParallel(count int, work func(i int)) {
	var all sync.WaitGroup
	all.Add(count)
	for i := 0; i < count; i++ {
		go func(i int) {
			defer all.Done()
			work(i)
		}(i)
	}
	all.Wait()
}

func measureCalls(callers int, call func(key string)) {
	run := func(length time.Duration) float64 {
		var calls atomic.Int64
		start := time.Now()
		inParallel(callers, func(i int) {
			for key := fmt.Sprint("/calls/", i); time.Since(start) < length; calls.Add(1) {
				call(key)
			}
		})
		return float64(calls.Load()) / time.Since(start).Seconds()
	}
	run(100 * time.Millisecond)
	fmt.Println("per_second", run(500*time.Millisecond))
}

func measureEvents(client *clientv3.Client, watches int) {
	const txns, puts = 200, 20
	channels := make([]clientv3.WatchChan, watches)
	for i := range channels {
		channels[i] = client.Watch(background, "/events/", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
		<-channels[i]
	}
	ops := make([]clientv3.Op, puts)
	for i := range ops {
		ops[i] = clientv3.OpPut(fmt.Sprint("/events/", i), value)
	}
	start := time.Now()
	go func() {
		for i := 0; i < txns; i++ {
			must(client.Txn(background).Then(ops...).Commit())
		}
	}()
	inParallel(watches, func(i int) {
		for seen := 0; seen < txns*puts; {
			seen += len((<-channels[i]).Events)
		}
	})
	fmt.Println("per_second", float64(watches*txns*puts)/time.Since(start).Seconds())
}

func measureListing(client *clientv3.Client, thousands int) {
	must(client.Get(background, "connect"))
	start := time.Now()
	list := must(client.Get(background, "/list/", clientv3.WithRange(fmt.Sprint("/list/", 1000+thousands))))
	fmt.Println("ms", time.Since(start).Seconds()*1e3, "keys", len(list.Kvs))
}

func keepWriting(i int) {
	client := connect()
	session := must(concurrency.NewSession(client, concurrency.WithTTL(5)))
	must(client.Put(background, fmt.Sprint("/leased/go/", i), "", clientv3.WithLease(session.Lease())))
	for ; ; time.Sleep(20 * time.Millisecond) {
		limit, cancel := context.WithTimeout(background, time.Minute)
		_, err := client.Put(limit, fmt.Sprint("/writes/", i), value)
		cancel()
		outcome := "ok"
		if err != nil {
			outcome = "error"
		}
		fmt.Println(outcome, i, time.Now().UnixMilli())
	}
}

func main() {
	count := must(strconv.Atoi(os.Args[3]))
	switch client := connect(); os.Args[1] {
	case "get":
		measureCalls(count, func(key string) { must(client.Get(background, key)) })
	case "put":
		measureCalls(count, func(key string) { must(client.Put(background, key, value)) })
	case "events":
		measureEvents(client, count)
	case "list":
		measureListing(client, count)
	case "keep-writing":
		inParallel(count, keepWriting)
	default:
		panic("unknown work " + os.Args[1])
	}
}
