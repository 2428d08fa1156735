/* The wrapper that stands in for a function with a rule. It runs the body, and holds the call of
 * the rule in a branch that never runs; ir/ops.def shows the result. */
#pragma once

namespace __kg_rules
{

/* ---- Objects, number by number ---- */

/* As in import/wrappers.c, which expands each of these calls for the type that `+ 1` shows. */
enum step {
    copy,
    clear,
    stop,
    input,
    old_input,
    output,
    take_input,
    take_output,
    give_input,
    give_output
};
__KG_PRIMITIVE void __kg_each_number(step, const void *__past_from, void *__to);
__KG_PRIMITIVE bool __kg_rule_starts();
__KG_PRIMITIVE bool __kg_is_forward();
__KG_PRIMITIVE void *__kg_one_object(void *, size_t __bytes);

template <step __step, class __T> __KG_FUNCTION void each(const __T &__from, __T &__to)
{
    __kg_each_number(__step, __builtin_addressof(__from) + 1, __builtin_addressof(__to));
}

/* Each is a variable of its own, so that an array that stays in memory keeps no other there. */
template <class __T> struct room {
    union {
        __T value;
    };
    __KG_INLINE room()
    {
    }
    __KG_INLINE ~room()
    {
    }
};

/* ---- Parameters ---- */

template <class __T>
constexpr bool has_floats = !__is_integral(__T) && !__is_enum(__T) && !__is_pointer(__T) &&
                            !__is_function(__T) && !__is_void(__T) && !__is_member_pointer(__T);
template <class __T, size_t __n> constexpr bool has_floats<__T[__n]> = has_floats<__T>;

template <bool, class __Yes, class __No> struct choice {
    typedef __Yes type;
};
template <class __Yes, class __No> struct choice<false, __Yes, __No> {
    typedef __No type;
};
template <bool __test, class __Yes, class __No>
using either = typename choice<__test, __Yes, __No>::type;
template <class __T> __device__ __T &&some();
template <class __T> struct parts {
    typedef __remove_reference_t(__T) object;
    typedef __remove_cvref(__T) bare;
};
template <class __T> using unreferenced = typename parts<__T>::object;
template <class __T> using bare = typename parts<__T>::bare;

/* What has no derivative goes through as it is. */
template <int __place, class __P, class __T = bare<__P>> struct plain {
    static constexpr bool varies = false;
    typedef const __T &argument_type;
    unreferenced<__P> &actual;
    room<__T> &kept, &for_rule;

    __KG_INLINE plain(unreferenced<__P> &__x, room<__T> &&__a = {}, room<__T> &&__b = {})
        : actual(__x), kept(__a), for_rule(__b)
    {
    }
    __KG_INLINE void enter()
    {
        each<copy>(actual, kept.value);
    }
    __KG_INLINE __P for_body()
    {
        return static_cast<__P>(actual);
    }
    __KG_INLINE void finish()
    {
    }
    template <bool> __KG_INLINE void start_rule()
    {
        each<copy>(kept.value, for_rule.value);
    }
    __KG_INLINE argument_type argument()
    {
        return for_rule.value;
    }
    template <bool> __KG_INLINE void end_rule()
    {
    }
    __KG_INLINE void leave()
    {
    }
};

/* The body and the rule work on copies of their own, so that they share no memory. `kept` and
 * `done` are only moved whole, and so become registers. */
template <int __place, class __P, class __T, bool __updates> struct varying {
    static constexpr bool varies = true;
    typedef either<__is_pointer(__P), __T *, __T &> handle;
    typedef either<__updates, handle, const __T &> argument_type;
    template <bool __forward> using slot_type = either<__forward, argument_type, handle>;
    __T *actual;
    room<__T> &kept, &body, &done, &for_rule, &derivative;

    __KG_INLINE varying(unreferenced<__P> &__x, room<__T> &&__a = {}, room<__T> &&__b = {},
                        room<__T> &&__c = {}, room<__T> &&__d = {}, room<__T> &&__e = {})
        : kept(__a), body(__b), done(__c), for_rule(__d), derivative(__e)
    {
        if constexpr (__is_pointer(__P))
            actual = __x;
        else
            actual = const_cast<__T *>(__builtin_addressof(__x));
    }
    static __KG_INLINE handle hand_over(room<__T> &__x)
    {
        if constexpr (__is_pointer(__P))
            return (__T *)__kg_one_object(&__x, sizeof(__T));
        else
            return __x.value;
    }
    __KG_INLINE void enter()
    {
        each<copy>(*actual, kept.value);
        each<__updates ? old_input : input>(kept.value, body.value);
    }
    __KG_INLINE __P for_body()
    {
        return static_cast<__P>(hand_over(body));
    }
    __KG_INLINE void finish()
    {
        if constexpr (__updates)
            each<copy>(body.value, done.value);
    }
    template <bool __forward> __KG_INLINE void start_rule()
    {
        each<copy>(kept.value, for_rule.value);
        each<__forward   ? take_input
             : __updates ? take_output
                         : clear>(derivative.value, derivative.value);
    }
    __KG_INLINE argument_type argument()
    {
        return hand_over(for_rule);
    }
    __KG_INLINE handle slot()
    {
        return hand_over(derivative);
    }
    template <bool __forward> __KG_INLINE void end_rule()
    {
        if constexpr (!__forward || __updates)
            each<__forward ? give_output : give_input>(derivative.value, derivative.value);
    }
    __KG_INLINE void leave()
    {
        if constexpr (__updates)
            each<output>(done.value, *actual);
    }
};

template <int __place, class __P,
          class __Object = either<__is_pointer(__P), __remove_pointer(__P), unreferenced<__P>>,
          bool __updates =
              (__is_pointer(__P) || __is_lvalue_reference(__P)) && !__is_const(__Object)>
using parameter =
    either<has_floats<__remove_cv(__Object)> && (__updates || !__is_pointer(__P)),
           varying<__place, __P, __remove_cv(__Object), __updates>, plain<__place, __P>>;

/* ---- Signatures ---- */

template <class...> struct list {
};
template <class... __A, class... __B>
__device__ list<__A..., __B...> operator+(list<__A...>, list<__B...>);
template <bool __test, class __T> using only_if = either<__test, list<__T>, list<>>;
template <int...> struct places {
};
template <class __T, __T... __i> struct count_up {
    typedef places<__i...> type;
};
template <size_t __n> using first_places = typename __make_integer_seq<count_up, int, __n>::type;

template <class __Rule, class __Result, class... __A>
__device__ auto test_call(int)
    -> only_if<__is_same(decltype(__Rule::template __kg_call_as<void>(some<__A>()...)), __Result),
               int>;
template <class...> __device__ list<> test_call(long);
template <class... __T>
constexpr bool can_call = __is_same(decltype(test_call<__T...>(0)), list<int>);

/* A rule that takes by value what it should write would silently give zero. */
template <class __A>
constexpr bool is_written =
    __is_lvalue_reference(__A) && !__is_const(unreferenced<__A>) && !__is_array(unreferenced<__A>);
template <class __Rule, class __Result, class... __A, int... __i, int __k>
__device__ constexpr bool takes_a_copy(list<__A...>, places<__i...>, places<__k>)
{
    return (... || (__i == __k && is_written<__A>)) &&
           can_call<__Rule, __Result, either<__i == __k, unreferenced<__A>, __A>...>;
}

/* The importer reads the wanted signature from clang's notes, and the rule's line from the error.
 */
template <class __T>
using shown = either<__is_const(unreferenced<__T>) && !__is_array(bare<__T>), bare<__T>, __T>;
template <class __Wanted, class __Rule> __device__ void __kg_misfit()
{
    __Rule::provoke(list<>());
}

template <class __Rule, class __Result, int __slots, class... __A, int... __i>
__device__ constexpr bool fits(list<__A...> __all, places<__i...> __every)
{
    return can_call<__Rule, __Result, __A...> &&
           !(... || (__i + __slots >= sizeof...(__A) &&
                     takes_a_copy<__Rule, __Result>(__all, __every, places<__i>())));
}

/* Calls the rule, whose last `__slots` parameters are derivatives. */
template <class __Rule, class __Result, int __slots, class... __A>
__KG_FUNCTION __Result call_rule(__A... __a)
{
    if constexpr (fits<__Rule, __Result, __slots>(list<__A...>(), first_places<sizeof...(__A)>()))
        return __Rule::template __kg_call_as<__Result(shown<__A>...)>(__a...);
    else
        __kg_misfit<__Result(shown<__A>...), __Rule>();
}

/* ---- The wrapper ---- */

/* A binding derives these from the rule, for one function. */
struct no_rule {
};
template <auto> struct forward_rule : no_rule {
};
template <auto> struct reverse_rule : no_rule {
};

template <class __R> struct result {
    room<__R> &done, &for_rule, &derivative;

    __KG_INLINE result(room<__R> &&__a = {}, room<__R> &&__b = {}, room<__R> &&__c = {})
        : done(__a), for_rule(__b), derivative(__c)
    {
    }
    __KG_INLINE const __R &argument()
    {
        each<copy>(done.value, for_rule.value);
        return for_rule.value;
    }
    __KG_INLINE const __R &slot()
    {
        each<take_output>(derivative.value, derivative.value);
        return derivative.value;
    }
};
template <> struct result<void> {
};

template <auto __f, class __R, class... __Parameters> struct call : result<__R>, __Parameters... {
    /* The result is the first output. `__Value` and `__Seed` are __R, or nothing. */
    template <class... __Value, class... __Seed, class... __Slots>
    __KG_INLINE void run_reverse(list<__Value...>, list<__Seed...>, list<__Slots...>)
    {
        [&](const __Seed &...__seed) {
            (__Parameters::template start_rule<false>(), ...);
            call_rule<reverse_rule<__f>, void, sizeof...(__Slots),
                      typename __Parameters::argument_type..., const __Value &...,
                      const __Seed &..., typename __Slots::template slot_type<false>...>(
                __Parameters::argument()..., result<__Value>::argument()..., __seed...,
                __Slots::slot()...);
        }(result<__Seed>::slot()...);
        (__Parameters::template end_rule<false>(), ...);
    }

    template <class... __Value, class... __Slots>
    __KG_INLINE void run_forward(list<__Value...>, list<__Slots...>)
    {
        (__Parameters::template start_rule<true>(), ...);
        auto __rule = [&] {
            return call_rule<forward_rule<__f>, either<has_floats<__R>, __R, void>,
                             sizeof...(__Slots), typename __Parameters::argument_type...,
                             const __Value &..., typename __Slots::template slot_type<true>...>(
                __Parameters::argument()..., result<__Value>::argument()..., __Slots::slot()...);
        };
        if constexpr (has_floats<__R>)
            each<give_output>(__rule(), result<__R>::derivative.value);
        else
            __rule();
        (__Parameters::template end_rule<true>(), ...);
    }

    __KG_INLINE void run_rule()
    {
        constexpr bool __has_forward = !__is_base_of(no_rule, forward_rule<__f>);
        constexpr bool __has_reverse = !__is_base_of(no_rule, reverse_rule<__f>);
        only_if<!__is_void(__R), __R> __value;
        decltype((list<>() + ... + only_if<__Parameters::varies, __Parameters>())) __slots;
        if (__has_forward && (!__has_reverse || __kg_is_forward())) {
            if constexpr (__has_forward)
                run_forward(__value, __slots);
        } else if constexpr (__has_reverse) {
            run_reverse(__value, only_if<has_floats<__R>, __R>(), __slots);
        }
    }

    template <auto __body> __KG_INLINE __R run()
    {
        (__Parameters::enter(), ...);
        if constexpr (__is_void(__R))
            __body(__Parameters::for_body()...);
        else
            each<copy>(__body(__Parameters::for_body()...), result<__R>::done.value);
        (__Parameters::finish(), ...);
        if (__kg_rule_starts())
            run_rule();
        if constexpr (has_floats<__R>)
            each<output>(result<__R>::done.value, result<__R>::done.value);
        (__Parameters::leave(), ...);
        if constexpr (!__is_void(__R))
            return result<__R>::done.value;
    }
};

template <auto __f, class __R, class __Places, class... __P> struct wrapper;
template <auto __f, class __R, int... __i, class... __P>
struct wrapper<__f, __R, places<__i...>, __P...> {
    /* The importer puts __f in its place. */
    static __device__ __R body(__P...)
    {
        __builtin_trap();
    }
    static __attribute__((nodebug)) __device__ __R run(__P... __p)
    {
        static_assert(!__is_reference(__R) && !__is_pointer(__R),
                      "a function that has a rule cannot return a reference or a pointer");
        typedef bare<__R> __Result;
        return call<__f, __Result, parameter<__i, __P>...>{result<__Result>(),
                                                           parameter<__i, __P>(__p)...}
            .template run<body>();
    }
};

/* A member function takes its object first, as it does in the generated code. */
template <auto __f, class __R, class... __P>
using wrapper_of = wrapper<__f, __R, first_places<sizeof...(__P)>, __P...>;
template <auto __f, class __R, class... __P>
__device__ wrapper_of<__f, __R, __P...> wrap(__R (*)(__P...));
template <auto __f, class __R, class __C, class... __P>
__device__ wrapper_of<__f, __R, __C &, __P...> wrap(__R (__C::*)(__P...));
template <auto __f, class __R, class __C, class... __P>
__device__ wrapper_of<__f, __R, const __C &, __P...> wrap(__R (__C::*)(__P...) const);

template <auto __f> struct binding {
    decltype(__f) function = __f;
    typedef decltype(wrap<__f>(__f)) type;
    decltype(&type::run) wrapper = &type::run, body = &type::body;
};

/* Picks an overload of a member function by its parameters. */
template <class... __P> struct taking {
    template <class __R> static constexpr auto of(__R (*__f)(__P...))
    {
        return __f;
    }
    template <class __R, class __C> static constexpr auto of(__R (__C::*__f)(__P...))
    {
        return __f;
    }
    template <class __R, class __C> static constexpr auto of(__R (__C::*__f)(__P...) const)
    {
        return __f;
    }
};
} // namespace __kg_rules
